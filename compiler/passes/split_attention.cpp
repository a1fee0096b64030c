// Each part has all the keys, under a mask that hides all but every few blocks of them. The kernel
// skips what is hidden, so the parts take equally long however much of a cache is in use.
#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// A mask of other numbers could be so low that a part's log-sum-exp loses its digits.
bool only_hides(Value mask) {
  mask = base_of(mask);
  if (mask.op() == Op::cast) return only_hides(mask.node->operands[0]);
  if (mask.op() == Op::select)
    return only_hides(mask.node->operands[1]) && only_hides(mask.node->operands[2]);
  const auto number = ops::as_literal(mask);
  return number == Number(0.0) || number == Number(kHidden);
}

bool has_contiguous_rows(Value matrices) {
  const auto layout = matrix_layout(matrices, base_of(matrices));
  return layout && layout->column_stride == 1;
}

/// It does not follow the thread count, so that the result does not either.
std::int64_t parts_for(const Node& attention) {
  constexpr std::int64_t kEnoughProblems = 12;
  constexpr std::int64_t kMostParts = 8;
  constexpr std::int64_t kFewestKeys = 512;
  const Value keys = attention.operands[1];
  const auto typical = [&](const Sym& size) { return size.evaluate(attention.graph->symbols); };
  const std::int64_t problems = typical(element_count(batch_of(keys)));
  // A length that is a symbol may grow.
  if (problems == 0 || (keys.size(-2).is_constant() && keys.size(-2).constant() < kFewestKeys))
    return 1;
  const auto wanted = static_cast<std::uint64_t>((kEnoughProblems + problems - 1) / problems);
  return std::min(static_cast<std::int64_t>(std::bit_ceil(wanted)), kMostParts);
}

Shape with_parts(Shape shape, const Sym& parts) {
  shape.insert(shape.end() - 2, parts);
  return shape;
}

Value masks_of_parts(Value mask, std::int64_t parts) {
  constexpr std::int64_t kBlock = 64;
  const Shape table{parts, 1, mask.size(-1)};
  const Value blocks = ops::with_number(Op::div, ops::iota(mask.graph(), table, 2), kBlock);
  const Value is_own = ops::elementwise(
      Op::eq, {ops::with_number(Op::rem, blocks, parts), ops::iota(mask.graph(), table, 0)});
  mask = ops::without_repeats(mask, {}).value_or(mask);
  return ops::where(is_own, ops::reshape(mask, with_parts(mask.shape(), 1)),
                    ops::like(mask, kHidden));
}

/// Weighs each part's result by its share of the softmax.
Value joined(Value partial, bool is_strict) {
  const Sym width = partial.size(-1) - 1;
  const std::int64_t parts = partial.size(-3).constant();
  const auto of_part = [&](std::int64_t part, const Sym& first, const Sym& count) {
    return ops::slice(ops::slice(partial, -3, part, 1), -1, first, count);
  };
  Value peak = of_part(0, width, 1);
  for (std::int64_t part = 1; part < parts; ++part)
    peak = ops::elementwise(Op::max, {peak, of_part(part, width, 1)});
  const auto is_empty = [](Value lse) { return ops::with_number(Op::eq, lse, kHidden); };
  Value sum = ops::like(peak, 0.0);
  Value total = sum;
  for (std::int64_t part = 0; part < parts; ++part) {
    const Value lse = of_part(part, width, 1);
    const Value weight = ops::unary(Op::exp, lse - peak);
    sum = sum + ops::where(is_empty(lse), ops::like(lse, 0.0), of_part(part, 0, width) * weight);
    total = total + weight;
  }
  return is_strict ? sum / total : ops::where(is_empty(peak), ops::like(sum, 0.0), sum / total);
}

std::optional<Value> in_parts(const Node& node, std::vector<Value> operands, const Target& target) {
  if (node.op != Op::attention || !has_few_queries(node, target) || node.has("lse") ||
      node.has("replaces") || (operands.size() == 4 && !only_hides(operands[3])) ||
      !std::all_of(operands.begin(), operands.begin() + 3, has_contiguous_rows))
    return std::nullopt;
  const std::int64_t parts = parts_for(node);
  if (parts == 1) return std::nullopt;
  Shape scores = operands[0].shape();
  scores.back() = operands[1].size(-2);
  const Value mask = operands.size() == 4 ? operands[3] : ops::like(operands[0], 0.0);
  operands.resize(3);
  for (Value& it : operands)
    it = ops::expand(ops::reshape(it, with_parts(it.shape(), 1)), with_parts(it.shape(), parts));
  operands.push_back(
      ops::expand(masks_of_parts(ops::expand(mask, scores), parts), with_parts(scores, parts)));
  const Value partial =
      mask.graph().add(Op::attention, operands,
                       {{"scale", node.get<double>("scale")}, {"lse", Sym(1)}, {"strict", Sym(1)}});
  return ops::reshape(joined(partial, node.has("strict")), node.type().shape);
}

}  // namespace

Graph split_attention(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Node& node, const std::vector<Value>& operands) {
    return in_parts(node, operands, target);
  });
}

}  // namespace tilestitch::ir
