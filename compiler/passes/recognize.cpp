#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// The operand, or no value unless `value` is the result of `op`. No value leads to no value.
Value operand_of(Value value, Op op, int operand = 0) {
  return value.node != nullptr && value.op() == op ? value.node->operands[operand] : Value{};
}

Value under_all(Op op, Value value) {
  while (value.node != nullptr && value.op() == op) value = value.node->operands[0];
  return value;
}

/// The axes along which `total` combines `terms` by `op`, or none if it does not.
Axes axes_of_total(Value total, Op op, Value terms) {
  total = under_all(Op::broadcast, total);
  const bool is_such = terms.node != nullptr && operand_of(total, Op::reduce) == terms &&
                       total.node->combiner() == op;
  return is_such ? total.node->integers("axes") : Axes{};
}

/// exp(x - max(x)) over its sum, by a division or with the sum's reciprocal on either side.
std::optional<Value> as_softmax(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::mul && node.op != Op::div) return std::nullopt;
  const int side = node.op == Op::mul && operands[0].op() != Op::exp ? 1 : 0;
  const Value raised = operands[side];
  Value total = operands[1 - side];
  if (node.op == Op::mul) {
    const Value inverse = under_all(Op::broadcast, total);
    if (inverse.op() != Op::div || ops::as_literal(operand_of(inverse, Op::div)) != Number(1.0))
      return std::nullopt;
    total = operand_of(inverse, Op::div, 1);
  }
  const Value shifted = operand_of(raised, Op::exp);
  const Value x = operand_of(shifted, Op::sub);
  const Axes axes = axes_of_total(total, Op::add, raised);
  if (axes.size() != 1 || axes_of_total(operand_of(shifted, Op::sub, 1), Op::max, x) != axes)
    return std::nullopt;
  Attributes attributes{{"axis", Sym(axes[0])}};
  // A division rounds differently from a multiplication by the reciprocal.
  if (node.op == Op::div) attributes["divides"] = Sym(1);
  return x.graph().add(Op::softmax, {x}, attributes);
}

/// A softmax whose rows are zeros where their maximum is minus infinity.
std::optional<Value> as_safe_softmax(const std::vector<Value>& operands) {
  const Value x = operand_of(operands[2], Op::softmax);
  const Value test = under_all(Op::broadcast, operands[0]);
  if (x.node == nullptr || test.op() != Op::eq || ops::as_literal(operands[1]) != Number(0.0) ||
      ops::as_literal(operand_of(test, Op::eq, 1)) != lowest(x.dtype()) ||
      axes_of_total(operand_of(test, Op::eq), Op::max, x) !=
          Axes{operands[2].node->integer("axis")})
    return std::nullopt;
  Attributes attributes = operands[2].node->attributes;
  attributes["safe"] = Sym(1);
  return x.graph().add(Op::softmax, {x}, attributes);
}

/// A product of filters and windows, as ops::decompose() spells it.
std::optional<Value> as_convolution(const Node& node, const std::vector<Value>& operands) {
  const Value filters = under_all(Op::broadcast, operands[0]);
  const Value windows = under_all(Op::reshape, operands[1]);
  if (!is_windows(*windows.node) || filters.rank() != 4) return std::nullopt;

  const Value x = windows.node->operands[0];
  const Shape& product = node.type().shape;
  const auto axes = std::ssize(windows.node->get<Shape>("steps"));
  if (x.rank() != axes + 2 || axes == 0) return std::nullopt;
  const Shape window(windows.shape().end() - 2 * axes, windows.shape().end() - axes);
  const Shape places(windows.shape().end() - axes, windows.shape().end());
  const Sym& groups = product[1];
  if (x.size(0) != product[0] || filters.size(0) != 1 || filters.size(1) != groups ||
      filters.size(2) != product[2] || is_half(x.dtype()) || !groups.is_constant() || groups == 0 ||
      mod(x.size(1), groups) != 0 || product[2] == 1 ||
      filters.size(-1) * groups != x.size(1) * element_count(window) ||
      product[3] != element_count(places) || x.dtype() != node.type().dtype ||
      filters.dtype() != x.dtype()) {
    return std::nullopt;
  }
  const Sym outputs = groups * product[2];
  const Value weight =
      ops::reshape(filters, concatenated({outputs, floor_div(x.size(1), groups)}, window));
  const Attributes attributes{{"steps", windows.node->get<Shape>("steps")},
                              {"dilation", windows.node->get<Shape>("dilation")},
                              {"groups", groups}};
  return ops::reshape(x.graph().add(Op::convolution, {x, weight}, attributes,
                                    {x.dtype(), concatenated({product[0], outputs}, places)}),
                      product);
}

std::optional<Value> as_whole(const Node& node, const std::vector<Value>& operands) {
  if (node.op == Op::select) return as_safe_softmax(operands);
  return node.op == Op::matmul ? as_convolution(node, operands) : as_softmax(node, operands);
}

}  // namespace

Graph recognize_whole_operators(const Graph& graph) {
  return remove_dead_code(rewrite(graph, as_whole));
}

}  // namespace tilestitch::ir
