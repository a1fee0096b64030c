#include "compiler/passes/padding/loose_attention.h"

#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::ir::padding {
namespace {

/// The product of queries and transposed keys, and a mask in its shape.
struct Scores {
  Value queries;
  Value keys;
  std::optional<Value> mask{};
  bool is_replaced = false;
};

/// Under the reshapes that keep the rows, and the casts to and from 16 bits.
Value under_roundings(Value x) {
  while (x.op() == Op::reshape || x.op() == Op::cast) {
    const Value source = x.node->operands[0];
    if (source.rank() == 0 || x.rank() == 0 || source.size(-1) != x.size(-1) ||
        math_type(source.dtype()) != math_type(x.dtype()))
      break;
    x = source;
  }
  return x;
}

/// The one number in all elements, if there is one.
std::optional<Value> as_scalar(Value x) {
  if (x.op() == Op::cast) x = under_roundings(x);
  const Value base = base_of(x);
  if (element_count(base.shape()) != 1) return std::nullopt;
  return ops::widen(ops::reshape(base, {}));
}

/// Applies a node whose operand `side` is `scores`.
std::optional<Scores> after(const Node& node, int side, Scores scores) {
  const auto operand = [&](int i) {
    Shape shape = scores.queries.shape();
    shape.back() = scores.keys.size(-1);
    return ops::widen(ops::reshape(node.operands[i], shape));
  };
  if (node.op == Op::add && !scores.is_replaced) {
    scores.mask = scores.mask ? *scores.mask + operand(1 - side) : operand(1 - side);
    return scores;
  }
  if (scores.mask) return std::nullopt;
  if (node.op == Op::select) {
    const auto fill = ops::as_literal(node.operands[3 - side]);
    if (!fill || !(as_double(*fill) < 0)) return std::nullopt;
    const Value filled = ops::like(scores.queries, *fill);
    const Value kept = ops::like(filled, std::numeric_limits<double>::quiet_NaN());
    scores.mask = ops::where(operand(0), side == 1 ? kept : filled, side == 1 ? filled : kept);
    scores.is_replaced = true;
    return scores;
  }
  const auto factor = as_scalar(node.operands[1 - side]);
  if (!factor || (node.op == Op::div && side == 1)) return std::nullopt;
  scores.queries = ops::elementwise(node.op, {scores.queries, *factor});
  return scores;
}

std::optional<Scores> as_scores(Value x, int depth = 0) {
  constexpr int kLongestChain = 5;
  const Node& node = *under_roundings(x).node;
  if (node.op == Op::matmul) return Scores{node.operands[0], node.operands[1]};
  const bool is_step_of_chain =
      node.op == Op::add || node.op == Op::mul || node.op == Op::div || node.op == Op::select;
  if (!is_step_of_chain || depth == kLongestChain) return std::nullopt;
  for (int side = node.op == Op::select ? 1 : 0; side < std::ssize(node.operands); ++side) {
    if (const auto scores = as_scores(node.operands[side], depth + 1))
      return after(node, side, *scores);
  }
  return std::nullopt;
}

std::optional<Value> as_masked_attention(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::matmul) return std::nullopt;
  const Value softmax = under_roundings(operands[0]);
  if (softmax.op() != Op::softmax || softmax.node->integer("axis") != softmax.rank() - 1)
    return std::nullopt;
  const auto scores = as_scores(softmax.node->operands[0]);
  if (!scores || !scores->mask || scores->mask->type() != operands[0].type()) return std::nullopt;
  Attributes attributes{{"scale", 1.0}, {"strict", Sym(1)}};
  if (scores->is_replaced) attributes["replaces"] = Sym(1);
  const Value keys = ops::widen(ops::transpose(scores->keys, -1, -2));
  return keys.graph().add(
      Op::attention, {ops::widen(scores->queries), keys, ops::widen(operands[1]), *scores->mask},
      attributes);
}

}  // namespace

Graph find_loose_attention(const Graph& graph) { return rewrite(graph, as_masked_attention); }

}  // namespace tilestitch::ir::padding
