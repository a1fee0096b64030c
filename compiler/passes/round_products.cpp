#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "runtime/engine.h"

namespace tilestitch::ir {
namespace {

double typical_size(Value value, const Sym& size) {
  return static_cast<double>(size.evaluate(value.graph().symbols));
}

/// The cast goes below views and padding. There the kernel that makes the numbers can do it, and
/// the product can read them where they lie.
Value in_bf16(Value value, int depth = 0) {
  constexpr int kDeepest = 16;
  const Node& node = *value.node;
  if (widens(value) && node.operands[0].dtype() == DType::bf16) return node.operands[0];
  const auto count = [](Value it) { return typical_size(it, element_count(it.shape())); };
  const auto is_fill = [](Value it) { return ops::as_literal(it).has_value(); };
  const bool pads = node.op == Op::concat &&
                    std::ranges::count_if(node.operands, is_fill) + 1 >= std::ssize(node.operands);
  const bool shows_most =
      node.family() == Family::view && count(node.operands[0]) <= 2 * count(value);
  if (depth == kDeepest || !(pads || shows_most)) return ops::cast(value, DType::bf16);
  std::vector<Value> operands = node.operands;
  for (Value& operand : operands) operand = in_bf16(operand, depth + 1);
  return value.graph().add(node.op, operands, node.attributes, {DType::bf16, value.shape()});
}

Value rounded(Value value) { return ops::widen(in_bf16(value)); }

/// Whether an engine saves more time than it takes to convert the operands that are not frozen.
bool converting_pays(const Node& product, const Engine& engine, bool is_left_frozen,
                     bool is_right_frozen) {
  // In multiply-adds for each element. An input is read from memory once more.
  constexpr double kOfActivation = 24;
  constexpr double kOfInput = 64;
  constexpr double kShallowest = 32;
  const auto share = [&](Value operand, bool is_frozen, const Sym& uses) {
    const double cost = base_of(operand).op() == Op::input ? kOfInput : kOfActivation;
    return is_frozen ? 0 : cost / typical_size(operand, uses);
  };
  const Value left = product.operands[0];
  const Value right = product.operands[1];
  return mod(left.size(-1), engine.terms) == 0 &&
         typical_size(left, left.size(-1)) >= kShallowest &&
         share(left, is_left_frozen, right.size(-1)) +
                 share(right, is_right_frozen, left.size(-2)) <=
             1;
}

/// A smaller matrix costs little to fetch, and may hold frequencies, which need all their bits.
bool is_large(Value weights) {
  constexpr std::int64_t kShortestSide = 64;
  return provably_at_most(kShortestSide, min(weights.size(-2), weights.size(-1)));
}

bool comes_from_f16(Value value) {
  value = base_of(value);
  return widens(value) && value.node->operands[0].dtype() == DType::f16;
}

std::optional<Value> rounded_attention(const Node& node, std::vector<Value> operands,
                                       const Target& target) {
  if (operands[0].dtype() != DType::f32 || !can_narrow_attention(node, DType::bf16, target) ||
      (comes_from_f16(operands[0]) && faster_than_f32(target, DType::f16)))
    return std::nullopt;
  std::transform(operands.begin(), operands.begin() + 3, operands.begin(), rounded);
  return operands[0].graph().add(Op::attention, operands, node.attributes);
}

}  // namespace

Graph round_products(const Graph& graph, const PassOptions& options, const Target& target) {
  // With no more, a product waits for its weights, and only their size matters.
  constexpr std::int64_t kFewRows = 8;
  const std::vector<BindingTime> known = find_binding_times(graph);
  const Engine* const engine = float_engine(target, options.precision);
  const auto is_frozen = [&](Value it) {
    return options.freezes && known[it.id()] != BindingTime::at_call;
  };
  const auto round = [&](const Node& node,
                         const std::vector<Value>& operands) -> std::optional<Value> {
    if (node.op == Op::attention && options.precision >= Precision::bf16)
      return rounded_attention(node, operands, target);
    if (node.op != Op::matmul || node.has("exact") || node.operands[0].dtype() != DType::f32 ||
        is_frozen(node.value()))
      return std::nullopt;
    const Value left = operands[0];
    const Value right = operands[1];
    const std::int64_t rows = left.size(-2).evaluate(graph.symbols);
    if (comes_from_f16(right) && faster_than_f32(target, DType::f16)) return std::nullopt;
    if (engine && rows > 1 &&
        converting_pays(node, *engine, is_frozen(node.operands[0]), is_frozen(node.operands[1]))) {
      if (engine->parts == 1) return left.graph().add(Op::matmul, {rounded(left), rounded(right)});
      if (rows > kFewRows) return left.graph().add(Op::matmul, operands, {{"split", Sym(1)}});
    }
    const bool halves_weights = options.precision >= Precision::bf16 && rows <= kFewRows &&
                                is_frozen(node.operands[1]) && !widens(base_of(right)) &&
                                is_large(right) && !ops::is_decoded(right);
    return halves_weights ? std::optional(left.graph().add(Op::matmul, {left, rounded(right)}))
                          : std::nullopt;
  };
  return rewrite(graph, round);
}

}  // namespace tilestitch::ir
