#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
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

/// A small, deep product becomes a batch of shallow ones, and their sum.
std::optional<Value> by_slabs(const Node& node, const std::vector<Value>& operands) {
  constexpr std::int64_t kMostResults = 4096;
  constexpr std::int64_t kSlabMultiple = 16;
  const Value a = operands[0];
  const Value b = operands[1];
  const Sym& depth = a.size(-1);
  if (!provably_at_most(element_count(node.type().shape), kMostResults) ||
      depth.evaluate(node.graph->symbols) < kParts * 8 * kSlabMultiple) {
    return std::nullopt;
  }
  const Sym length = floor_div(depth, kParts * kSlabMultiple) * kSlabMultiple;
  const Sym covered = length * kParts;
  const auto slabs = [&](Value matrices) {
    Shape shape = matrices.shape();
    shape.end()[-2] = length;
    shape.insert(shape.end() - 2, kParts);
    return ops::reshape(ops::slice(matrices, -2, 0, covered), shape);
  };
  const auto turned = [](Value matrices) { return ops::transpose(matrices, -1, -2); };
  const Value parts = a.graph().add(Op::matmul, {turned(slabs(turned(a))), slabs(b)});
  const Value total = ops::reduce(Op::add, parts, {-3}, false);
  if (covered == depth) return total;
  return total + a.graph().add(Op::matmul, {ops::slice(a, -1, covered, depth - covered),
                                            ops::slice(b, -2, covered, depth - covered)});
}

}  // namespace

Graph split_reductions(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const std::vector<Value>& operands) {
    return node.op == Op::matmul ? by_slabs(node, operands) : in_two_steps(node, operands);
  });
}

}  // namespace tilestitch::ir
