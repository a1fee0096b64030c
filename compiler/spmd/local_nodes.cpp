#include "compiler/spmd/local_nodes.h"

#include <algorithm>

#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/spmd/rules.h"

namespace tilestitch::sharding {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

/// A gather or a scatter. An index into another rank's part of the table goes to a spare element.
Value add_indexing(const Node& node, const Choice& choice, std::vector<Value> operands,
                   const Rank& rank) {
  ir::Graph& graph = operands[0].graph();
  const Rule rule = rule_for(node);
  const Value table = node.operands[0];
  const Shape own = operands[0].shape();
  for (std::int64_t axis = 0; axis < table.rank(); ++axis) {
    Value& index = operands.end()[axis - table.rank()];
    const Split& split = choice.operands[0].dims[axis];
    const int label = rule.operands[0][axis];
    if (axes_of(split).empty()) continue;
    if (std::ranges::count(rule.indexed, label) == 0) {
      index = ops::iota(graph, index.shape(), label);
      continue;
    }
    // This counts from the end where asked, and finds a bad index on every rank alike.
    ir::Attributes wrapping;
    if (node.has("wrap")) wrapping["wrap"] = Sym(1);
    const Value checked =
        graph.add(Op::gather, {ops::iota(graph, {table.size(axis)}, 0), index}, wrapping);
    const Value place = checked - ops::size_value(graph, rank.chunk_of(split[0]).start);
    const Value spare = ops::size_value(graph, own[axis]);
    index = ops::where(ops::less(place, ops::like(place, 0.0)), spare,
                       ops::elementwise(Op::min, {place, spare}));
    operands[0] =
        padded_to(operands[0], axis, own[axis] + 1, neutral(rule.combiner, table.dtype()));
  }
  Value result = graph.add(node.op, operands, node.attributes);
  for (std::int64_t axis = 0; node.op == Op::scatter && axis < table.rank(); ++axis)
    result = ops::slice(result, axis, 0, own[axis]);
  return result;
}

}  // namespace

std::vector<Value> add_local(ir::Graph& graph, const Node& node, const Choice& choice,
                             std::vector<Value> operands, const Rank& rank) {
  if (node.is_step())
    return graph.add_node(node.op, std::move(operands), node.attributes, node.results).values();
  const ir::Type type{node.type().dtype, rank.shape_of(choice.results[0])};
  const auto is_empty = [](Value it) { return element_count(it.shape()) == 0; };
  ir::Attributes attributes = node.attributes;
  switch (node.op) {
    case Op::copy: return operands;
    case Op::input: attributes["strides"] = contiguous_strides(type.shape); break;
    case Op::gather:
    case Op::scatter: return {add_indexing(node, choice, std::move(operands), rank)};
    case Op::strided:
      if (!ir::is_windows(node)) break;
      attributes["strides"] = ir::window_strides(operands[0].shape(), node.get<Shape>("steps"),
                                                 node.get<Shape>("dilation"));
      break;
    case Op::reduce:
    case Op::matmul:
      if (!is_empty(operands[0])) break;
      return {ops::expand(
          ops::literal(graph, *identity_of(rule_for(node).combiner, type.dtype), type.dtype),
          type.shape)};
    default: break;
  }
  return {graph.add(node.op, std::move(operands), std::move(attributes), type)};
}

}  // namespace tilestitch::sharding
