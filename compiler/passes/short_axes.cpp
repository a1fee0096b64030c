#include "compiler/passes/short_axes.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/views.h"

namespace tilestitch::ir {
namespace {

/// A last axis no longer than this leaves a vector's loop with little to do.
constexpr std::int64_t kShortAxis = 63;
constexpr std::int64_t kManyRows = 32;

/// A total over pixels and over a group's channels takes the pixels first.
std::optional<Value> short_axis_last(const Node& node, Value x) {
  Axes axes = node.integers("axes");
  if (axes.size() < 2 || axes.back() != x.rank() - 1 || axes.end()[-2] == x.rank() - 2 ||
      x.size(-1) == 1 || x.size(-2) == 1 || !provably_at_most(x.size(-1), kShortAxis))
    return std::nullopt;
  axes.pop_back();
  if (element_count(take(x.shape(), axes)).evaluate(node.graph->symbols) < kManyRows)
    return std::nullopt;
  for (const Axes& along : {axes, Axes{x.rank() - 1}}) {
    Attributes attributes = node.attributes;
    attributes["axes"] = to_shape(along);
    x = x.graph().add(Op::reduce, {x}, attributes);
  }
  return x;
}

/// Whether it is computed from a value that is the same along the last axis.
bool mixes_groups(Value x) {
  while (x.op() == Op::reshape || x.op() == Op::permute) x = x.node->operands[0];
  return x.node->family() == Family::elementwise &&
         std::ranges::any_of(x.node->operands, [](Value it) {
           return it.op() == Op::broadcast && !ops::as_literal(it);
         });
}

/// A value for each group is first stored for each channel.
std::optional<Value> short_axis_first(const Node& node, Value x) {
  const Value all = node.value();
  if (x.rank() < 3 || !is_float(x.dtype()) || (x.size(-1) != 1 && !mixes_groups(x)) ||
      x.size(-2) == 1 || all.size(-1) == 1 || !provably_at_most(all.size(-1), kShortAxis) ||
      mod(all.size(-1), 16) == 0)
    return std::nullopt;
  Shape row = x.shape();
  row.back() = all.size(-1);
  const auto typical = [&](const Shape& it) {
    return element_count(it).evaluate(node.graph->symbols);
  };
  if (typical(all.shape()) < kManyRows * typical(row)) return std::nullopt;
  return ops::expand(ops::copy(ops::expand(x, row), contiguous_strides(row)), all.shape());
}

}  // namespace

Graph lengthen_short_axes(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const std::vector<Value>& operands) {
    if (node.op == Op::broadcast) return short_axis_first(node, operands[0]);
    return node.op == Op::reduce ? short_axis_last(node, operands[0]) : std::nullopt;
  });
}

}  // namespace tilestitch::ir
