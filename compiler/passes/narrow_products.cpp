#include "compiler/passes/narrow_products.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"
#include "runtime/engine.h"

namespace tilestitch::ir {
namespace {

/// Bounds a search's depth, and its breadth: a concat may lead to one value by many ways.
constexpr int kMostVisits = 512;

/// The same numbers as 16-bit floats of that dtype, if they were widened from such.
std::optional<Value> narrowed(Value value, DType dtype, int& visits) {
  if (++visits > kMostVisits) return std::nullopt;
  const Node& node = *value.node;
  if (widens(value)) {
    return node.operands[0].dtype() == dtype ? std::optional(node.operands[0]) : std::nullopt;
  }
  if (const auto number = ops::as_literal(value)) {
    if (convert(*number, dtype) != *number) return std::nullopt;
    return ops::expand(ops::literal(value.graph(), *number, dtype), value.shape());
  }
  if (node.family() != Family::view && node.op != Op::concat) return std::nullopt;
  std::vector<Value> operands;
  for (const Value& operand : node.operands) {
    const auto narrow = narrowed(operand, dtype, visits);
    if (!narrow) return std::nullopt;
    operands.push_back(*narrow);
  }
  return value.graph().add(node.op, operands, node.attributes, {dtype, value.shape()});
}

}  // namespace

Value as_narrow_as_can_be(Value value) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    int visits = 0;
    if (value.dtype() == DType::f32) value = narrowed(value, dtype, visits).value_or(value);
  }
  return value;
}

std::vector<bool> find_precise(const Graph& graph) {
  std::vector<bool> is_precise(graph.value_count());
  for (const Value& output : graph.outputs) is_precise[output.id()] = true;
  for (const auto& node : graph.nodes() | std::views::reverse) {
    if (node->op == Op::cast && is_half(node->type().dtype)) continue;
    if (node->family() == Family::view) {
      const Value source = node->operands[0];
      const bool is_lse = node->op == Op::slice && source.node->has("lse") &&
                          node->get<Shape>("starts").back() == source.size(-1) - 1;
      if (is_lse || !is_precise[node->first_id]) continue;
    }
    for (const Value& operand : node->operands) is_precise[operand.id()] = true;
  }
  return is_precise;
}

namespace {

/// Whether the engine gains more than it takes to copy both operands.
bool copying_pays(Value left, Value right) {
  constexpr std::int64_t kShortestSide = 32;
  const auto is_large = [](Value it) {
    return !is_broadcast(it) &&
           min(it.size(-2), it.size(-1)).evaluate(it.graph().symbols) >= kShortestSide;
  };
  return is_large(left) && is_large(right);
}

/// Zeros are added along the axis. They go under a transposition, which then needs no copy.
Value padded_along(Value matrices, std::int64_t axis, const Sym& count) {
  if (count == 0) return matrices;
  if (matrices.op() == Op::permute) {
    const Axes order = matrices.node->integers("axes");
    const std::int64_t below = order.end()[axis] - matrices.rank();
    return ops::permute(padded_along(matrices.node->operands[0], below, count), order);
  }
  Shape after(matrices.rank(), 0);
  after.end()[axis] = count;
  return ops::pad(matrices, Shape(matrices.rank(), 0), after, 0.0);
}

Value product_of(const Node& node, Value left, Value right, const Target& target) {
  const Value narrow_left = as_narrow_as_can_be(left);
  const Value narrow_right = as_narrow_as_can_be(right);
  const DType dtype = narrow_right.dtype();
  const Engine* const engine = is_half(dtype) ? faster_than_f32(target, dtype) : nullptr;
  if (engine != nullptr && narrow_left.dtype() == dtype) {
    const Sym missing = mod(-left.size(-1), engine->terms);
    if (missing == 0 || (missing.is_constant() && copying_pays(narrow_left, narrow_right))) {
      return left.graph().add(Op::matmul, {padded_along(narrow_left, -1, missing),
                                           padded_along(narrow_right, -2, missing)});
    }
  }
  return left.graph().add(Op::matmul, {ops::widen(left), node.has("split") ? right : narrow_right},
                          node.attributes);
}

/// An engine rounds the softmax's weights like the other operands.
Value attention_of(const Node& node, std::vector<Value> operands, bool may_round,
                   const Target& target) {
  std::vector<Value> narrow(operands.size());
  std::ranges::transform(operands, narrow.begin(), as_narrow_as_can_be);
  const DType dtype = narrow[0].dtype();
  const bool narrows = may_round && dtype == narrow[1].dtype() && dtype == narrow[2].dtype() &&
                       can_narrow_attention(node, dtype, target);
  const bool reads_cache = has_few_queries(node, target) && is_half(narrow[1].dtype()) &&
                           narrow[1].dtype() == narrow[2].dtype();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    // Of a cache, only the part in use is widened.
    const bool is_part = typical_elements(narrow[i]) < typical_elements(base_of(narrow[i]));
    operands[i] = reads_cache && (i == 1 || i == 2) ? narrow[i]
                                                    : ops::widen(is_part ? narrow[i] : operands[i]);
  }
  if (narrows) {
    const std::ptrdiff_t count =
        backend_of(target).passes.narrows_any_attention ? std::ssize(narrow) : 3;
    std::copy_n(narrow.begin(), count, operands.begin());
  }
  return operands[0].graph().add(Op::attention, operands, node.attributes);
}

}  // namespace

bool has_few_queries(const Node& attention, const Target& target) {
  return backend_of(target).passes.has_kernel_for_few_queries && !attention.has("causal") &&
         provably_at_most(attention.operands[0].size(-2), kMostFewQueries);
}

bool can_narrow_attention(const Node& attention, DType dtype, const Target& target) {
  // Fewer do not pay for repacking the values.
  constexpr std::int64_t kFewestQueries = 32;
  const Value queries = attention.operands[0];
  if (backend_of(target).passes.narrows_any_attention) return true;
  const Engine* const engine = is_half(dtype) ? faster_than_f32(target, dtype) : nullptr;
  return engine != nullptr && mod(queries.size(-1), engine->terms) == 0 &&
         queries.size(-2).evaluate(attention.graph->symbols) >= kFewestQueries;
}

Graph narrow_products(const Graph& graph, Precision precision, const Target& target) {
  const std::vector<bool> is_precise = find_precise(graph);
  return rewrite(graph, [&](const Node& node, const std::vector<Value>& operands) {
    std::optional<Value> result;
    if (node.op == Op::matmul) result = product_of(node, operands[0], operands[1], target);
    if (node.op == Op::attention)
      result = attention_of(node, operands,
                            precision >= Precision::bf16 || !is_precise[node.first_id], target);
    return result;
  });
}

}  // namespace tilestitch::ir
