#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// It does not follow the thread count, so that the result does not either.
constexpr std::int64_t kParts = 64;
constexpr std::int64_t kFewestElements = 1 << 17;

std::optional<Value> in_two_steps(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::reduce) return std::nullopt;
  const Value x = operands[0];
  const auto typical = [&](const Sym& size) { return size.evaluate(node.graph->symbols); };
  Axes axes = node.integers("axes");
  std::erase_if(axes, [&](std::int64_t axis) { return x.size(axis) == 1; });
  if (axes.empty()) return std::nullopt;
  // Results that lie side by side share vectors, and so make fewer tasks.
  const std::int64_t enough =
      element_count(take(x.shape(), all_axes(x.rank(), all_axes(axes.back() + 1)))) == 1 ? 8 : 256;
  const std::int64_t results = typical(element_count(node.type().shape));
  if (results >= enough ||
      typical(element_count(x.shape())) < std::max(kFewestElements, results * kParts * 32)) {
    return std::nullopt;
  }
  const auto reduced = [&](Value terms, const Axes& along) {
    Attributes attributes = node.attributes;
    attributes["axes"] = to_shape(along);
    return x.graph().add(Op::reduce, {terms}, attributes);
  };
  const std::int64_t first = axes.front();
  const Axes others(axes.begin() + 1, axes.end());
  if (typical(element_count(take(x.shape(), others))) >= 512) {
    const Value partial = reduced(x, others);
    return reduced(in_two_steps(*partial.node, {x}).value_or(partial), {first});
  }

  const Sym length = floor_div(x.size(first), kParts);
  Shape shape = x.shape();
  shape[first] = length;
  shape.insert(shape.begin() + first, kParts);
  Axes within = axes;
  for (std::int64_t& axis : within) ++axis;
  const Value parts =
      reduced(ops::reshape(ops::slice(x, first, 0, length * kParts), shape), within);
  const Value total = ops::reshape(reduced(parts, {first}), node.type().shape);
  const Sym rest = x.size(first) - length * kParts;
  if (rest == 0) return total;
  return ops::elementwise(node.combiner(),
                          {total, reduced(ops::slice(x, first, length * kParts, rest), axes)});
}

}  // namespace

Graph split_reductions(const Graph& graph) { return rewrite(graph, in_two_steps); }

}  // namespace tilestitch::ir
