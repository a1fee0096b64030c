#include "frontends/onnx/idioms.h"

#include <utility>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::onnx {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using Replacement = std::optional<Value>;

Value first_operand(Value value) { return value.node->operands[0]; }

/// What x was in f32, if an operator has only just rounded it to 16 bits.
std::optional<Value> before_rounding(Value x) {
  const Value source = base_of(x);
  const ir::OriginRef& origin = source.node->origin;
  const bool was_asked_for = origin && origin->op.starts_with("Cast");
  if (source.op() != Op::cast || first_operand(source).dtype() != DType::f32 || was_asked_for)
    return std::nullopt;
  return ops::seen_through(views_over_base(x), first_operand(source));
}

/// A model that was converted to 16 bits computes in f32 between its casts, as on other runtimes.
/// Operators that only move elements follow, or equal elements would come to differ.
Replacement without_rounding(const Node& node, std::vector<Value> operands) {
  const bool moves = node.op == Op::concat || node.op == Op::gather || node.op == Op::scatter;
  if (node.family() != ir::Family::elementwise && !moves) return std::nullopt;
  const DType dtype = node.type().dtype;
  bool gains = false;
  for (Value& it : operands) {
    if (!is_half(it.dtype())) continue;
    const auto wide = before_rounding(it);
    const auto number = ops::as_literal(it);
    gains |= wide || (!moves && node.op != Op::cast);
    it = number ? ops::expand(ops::literal(it.graph(), *number, DType::f32), it.shape())
                : wide.value_or(ops::widen(it));
  }
  if (!gains) return std::nullopt;
  return ops::cast(node.op == Op::cast
                       ? operands[0]
                       : operands[0].graph().add(node.op, operands, node.attributes),
                   dtype);
}

/// Whether it comes from that operator, through views and arithmetic with others.
bool stems_from(Value value, Op op) {
  constexpr int kMostSteps = 4;
  for (int step = 0; step < kMostSteps; ++step) {
    value = base_of(value);
    if (value.node->family() != ir::Family::elementwise) break;
    value = first_operand(value);
  }
  return base_of(value).op() == op;
}

/// Exporters spell GELU and the norms with divisions, which take several times as long.
Replacement without_division(const Node& node, const std::vector<Value>& operands) {
  if (node.op == Op::erf && operands[0].op() == Op::div) {
    const auto divisor = ops::as_literal(operands[0].node->operands[1]);
    if (!divisor || !(as_double(*divisor) >= 1)) return std::nullopt;
    return ops::unary(Op::erf, first_operand(operands[0]) * (1 / as_double(*divisor)));
  }
  if (node.op != Op::div || operands[1].op() != Op::broadcast) return std::nullopt;
  const Value root = first_operand(operands[1]);
  if (base_of(root).op() != Op::sqrt || !stems_from(root, Op::reduce)) return std::nullopt;
  return operands[0] * (ops::like(root, 1.0) / root);
}

/// PyTorch's attention gives zeros to a query that sees no key. Its exporter spells that as the
/// replacement of NaN after the softmax.
Replacement with_safe_softmax(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::matmul || operands[0].op() != Op::select) return std::nullopt;
  const std::vector<Value>& parts = operands[0].node->operands;
  const Value weights = parts[2];
  if (weights.op() != Op::softmax || ops::as_literal(parts[1]) != Number(0.0) ||
      parts[0].op() != Op::ne || parts[0].node->operands != std::vector{weights, weights})
    return std::nullopt;
  ir::Attributes attributes = weights.node->attributes;
  attributes["safe"] = Sym(1);
  ir::Graph& graph = weights.graph();
  return graph.add(node.op,
                   {graph.add(Op::softmax, weights.node->operands, attributes), operands[1]},
                   node.attributes);
}

/// Scores, and what is added to them. Selecting the lowest float counts as adding it, since that
/// absorbs any score.
std::optional<std::pair<Value, Value>> as_biased(Value value) {
  constexpr double kAbsorbs = -1e38;
  std::vector<Value> parts = value.node->operands;
  if (value.op() == Op::add) return std::pair(parts[0], parts[1]);
  if (value.op() != Op::select || value.dtype() != DType::f32) return std::nullopt;
  for (const int side : {1, 2}) {
    if (!(as_double(ops::as_literal(parts[side]).value_or(0.0)) < kAbsorbs)) continue;
    const Value scores = std::exchange(parts[3 - side], ops::like(value, 0.0));
    return std::pair(scores, ops::where(parts[0], parts[1], parts[2]));
  }
  return std::nullopt;
}

/// Attention takes one mask, so a padding mask joins the causal mask or the bias before it.
Replacement with_one_mask(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::softmax || operands[0].op() != Op::add) return std::nullopt;
  const Value mask = operands[0].node->operands[1];
  const auto biased = as_biased(first_operand(operands[0]));
  if (!biased || mask.op() != Op::broadcast || !stems_from(biased->first, Op::matmul))
    return std::nullopt;
  return mask.graph().add(node.op, {biased->first + (biased->second + mask)}, node.attributes);
}

Replacement without_idiom(const Node& node, const std::vector<Value>& operands) {
  for (const auto rule : {without_division, with_safe_softmax, with_one_mask}) {
    if (auto replacement = rule(node, operands)) return replacement;
  }
  return std::nullopt;
}

}  // namespace

ir::Graph rewrite_idioms(const ir::Graph& imported) {
  ir::Graph graph = ir::remove_dead_code(imported);
  if (contains(graph, [](const Node& it) { return !it.is_step() && is_half(it.type().dtype); }))
    graph = ir::rewrite(graph, without_rounding);
  return ir::remove_dead_code(ir::rewrite(graph, without_idiom));
}

}  // namespace tilestitch::onnx
