// Identities of real numbers, such as x - x = 0, do not hold for floats, so none is used here.
#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

std::optional<Value> empty_result(const Node& node, const std::vector<Value>& operands) {
  if (node.op == Op::copy || element_count(node.type().shape) != 0) return std::nullopt;
  // An index into an empty tensor is an error that must still be raised.
  if (node.op == Op::scatter) return std::nullopt;
  return ops::expand(ops::literal(operands[0].graph(), 0.0, node.type().dtype), node.type().shape);
}

std::optional<Value> scatter_of_nothing(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::scatter || element_count(operands[1].shape()) != 0) return std::nullopt;
  return operands[0];
}

std::optional<Value> needless_reshape(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::reshape || node.type() != operands[0].type()) return std::nullopt;
  return operands[0];
}

std::optional<Value> view_of_literal(const Node& node, const std::vector<Value>& operands) {
  const Value base = base_of(operands[0]);
  if (node.family() != Family::view || base.op() != Op::literal) return std::nullopt;
  return ops::expand(base, node.type().shape);
}

std::optional<Value> view_of_same_view(const Node& node, const std::vector<Value>& operands) {
  const Node& inner = *operands[0].node;
  if (inner.op != node.op) return std::nullopt;
  if (node.op == Op::reshape) return ops::reshape(inner.operands[0], node.type().shape);
  if (node.op == Op::broadcast) return ops::expand(inner.operands[0], node.type().shape);
  if (node.op != Op::permute) return std::nullopt;
  const Shape axes = take(inner.get<Shape>("axes"), node.integers("axes"));
  return ops::permute(inner.operands[0], evaluate(axes, {}));
}

std::optional<Value> elementwise_of_broadcasts(const Node& node,
                                               const std::vector<Value>& operands) {
  const auto is_broadcast = [](Value operand) { return operand.op() == Op::broadcast; };
  if (node.family() != Family::elementwise || !std::ranges::all_of(operands, is_broadcast)) {
    return std::nullopt;
  }
  std::vector<Value> sources = operands;
  for (Value& source : sources) source = source.node->operands[0];
  const Shape shape = ops::common_shape(info(node.op).name, sources);
  if (shape == node.type().shape) return std::nullopt;
  for (Value& source : sources) source = ops::expand(source, shape);
  const Value small = operands[0].graph().add(node.op, sources, {}, node.type());
  return ops::expand(small, node.type().shape);
}

/// The kernel that computes a value can then widen it, where a kernel of its own would.
std::optional<Value> widening_of_view(const Node& node, const std::vector<Value>& operands) {
  if (!widens(node.value())) return std::nullopt;
  std::vector<const Node*> views;
  Value source = operands[0];
  while (source.op() == Op::permute || source.op() == Op::reshape) {
    views.push_back(source.node);
    source = source.node->operands[0];
  }
  if (views.empty()) return std::nullopt;
  Value wide = ops::cast(source, DType::f32);
  for (; !views.empty(); views.pop_back()) {
    const Node& view = *views.back();
    wide = wide.graph().add(view.op, {wide}, view.attributes, {DType::f32, view.type().shape});
  }
  return wide;
}

std::optional<Value> concat_of_empty(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::concat) return std::nullopt;
  const std::int64_t axis = node.integer("axis");
  std::vector<Value> parts = operands;
  if (std::erase_if(parts, [&](Value part) { return part.size(axis) == 0; }) == 0) {
    return std::nullopt;
  }
  return ops::concat(parts, axis);
}

std::optional<Value> part_of_concat(const Node& node, const std::vector<Value>& operands) {
  const Node& concat = *operands[0].node;
  if (node.op != Op::slice || concat.op != Op::concat ||
      node.get<Shape>("steps") != Shape(operands[0].rank(), 1)) {
    return std::nullopt;
  }
  const std::int64_t axis = concat.integer("axis");
  Shape starts(operands[0].rank(), 0);
  for (const Value& part : concat.operands) {
    if (part.type() == node.type() && node.get<Shape>("starts") == starts) return part;
    starts[axis] += part.size(axis);
  }
  return std::nullopt;
}

std::optional<Value> apply_rules(const Node& node, const std::vector<Value>& operands) {
  for (const auto rule :
       {empty_result, scatter_of_nothing, needless_reshape, view_of_literal, view_of_same_view,
        elementwise_of_broadcasts, widening_of_view, concat_of_empty, part_of_concat}) {
    if (auto replacement = rule(node, operands)) return replacement;
  }
  return std::nullopt;
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, apply_rules); }

}  // namespace tilestitch::ir
