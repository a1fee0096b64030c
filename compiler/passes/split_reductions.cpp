#include <algorithm>
#include <bit>
#include "base/number.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// It does not follow the thread count, so that the result does not either.
constexpr std::int64_t kParts = 64;
constexpr std::int64_t kFewestElements = 1 << 17;

/// How many parts a reduction should have, if it has too few results to keep the target busy.
/// Results that lie side by side share vectors or warps, and so make fewer tasks.
std::int64_t parts_for(std::int64_t results, std::int64_t terms, bool lie_side_by_side,
                       bool is_gpu) {
  constexpr std::int64_t kBlocks = 1024;
  if (results * terms < kFewestElements) return 1;
  if (!is_gpu) return results < (lie_side_by_side ? 256 : 8) && terms >= kParts * 32 ? kParts : 1;
  const std::int64_t together = lie_side_by_side ? std::min<std::int64_t>(results, 32) : 1;
  const std::int64_t parts = std::min(kBlocks * together / results, terms * together / 4096);
  return parts < 8 ? 1 : static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(parts));
}

std::optional<Value> in_two_steps(const Node& node, const std::vector<Value>& operands,
                                  bool is_gpu) {
  if (node.op != Op::reduce) return std::nullopt;
  const Value x = operands[0];
  const auto typical = [&](const Sym& size) { return size.evaluate(node.graph->symbols); };
  Axes axes = node.integers("axes");
  std::erase_if(axes, [&](std::int64_t axis) { return x.size(axis) == 1; });
  if (axes.empty()) return std::nullopt;
  const std::int64_t parts = parts_for(
      typical(element_count(node.type().shape)), typical(element_count(take(x.shape(), axes))),
      element_count(take(x.shape(), all_axes(x.rank(), all_axes(axes.back() + 1)))) != 1, is_gpu);
  if (parts == 1) return std::nullopt;
  const auto reduced = [&](Value terms, const Axes& along) {
    Attributes attributes = node.attributes;
    attributes["axes"] = to_shape(along);
    return x.graph().add(Op::reduce, {terms}, attributes);
  };
  const std::int64_t first = axes.front();
  const Axes others(axes.begin() + 1, axes.end());
  if (typical(element_count(take(x.shape(), others))) >= 512) {
    const Value partial = reduced(x, others);
    return reduced(in_two_steps(*partial.node, {x}, is_gpu).value_or(partial), {first});
  }

  // A GPU's wide loads need each part to be aligned.
  const std::int64_t multiple = is_gpu && first == x.rank() - 1 ? 8 : 1;
  const std::int64_t count = std::min(parts, is_gpu ? typical(x.size(first)) : parts);
  const Sym length = floor_div(x.size(first), count * multiple) * multiple;
  Shape shape = x.shape();
  shape[first] = length;
  shape.insert(shape.begin() + first, count);
  Axes within = axes;
  for (std::int64_t& axis : within) ++axis;
  const Value partial =
      reduced(ops::reshape(ops::slice(x, first, 0, length * count), shape), within);
  const Value total = ops::reshape(reduced(partial, {first}), node.type().shape);
  const Sym rest = x.size(first) - length * count;
  if (rest == 0) return total;
  return ops::elementwise(node.combiner(),
                          {total, reduced(ops::slice(x, first, length * count, rest), axes)});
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

/// The lowest few of many keys are among the lowest of each chunk, which blocks find side by side.
std::optional<Value> by_chunks(const Node& node, const std::vector<Value>& operands) {
  constexpr std::int64_t kChunk = 2048;
  const Value keys = operands[0];
  const std::int64_t axis = node.integer("axis");
  const Sym& count = node.value().size(axis);
  if (!keys.size(axis).is_constant() || keys.size(axis).constant() <= 2 * kChunk ||
      !provably_at_most(count, kChunk / 4))
    return std::nullopt;
  const auto lowest_of = [&](Value some, std::int64_t along) {
    return keys.graph().add(Op::sort, {some}, {{"axis", Sym(along)}, {"count", count}});
  };
  const Sym chunks = ceil_div(keys.size(axis), kChunk);
  Shape after(keys.rank(), 0);
  after[axis] = chunks * kChunk - keys.size(axis);
  Shape shape = keys.shape();
  shape[axis] = kChunk;
  shape.insert(shape.begin() + axis, chunks);
  const Value cut =
      ops::reshape(ops::pad(keys, Shape(keys.rank(), 0), after, highest(DType::i64)), shape);
  const Value within = lowest_of(cut, axis + 1);
  const Value starts = ops::iota(keys.graph(), within.shape(), axis) *
                       ops::literal(keys.graph(), kChunk, DType::i64);
  shape = keys.shape();
  shape[axis] = chunks * count;
  const Value finalists = ops::reshape(ops::gather(cut, axis + 1, within), shape);
  const Value order = lowest_of(finalists, axis);
  return ops::gather(ops::reshape(within + starts, shape), axis,
                     by_chunks(*order.node, {finalists}).value_or(order));
}

}  // namespace

Graph split_reductions(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Node& node, const std::vector<Value>& operands) {
    if (node.op == Op::sort && target.is_gpu()) return by_chunks(node, operands);
    // On a GPU, a product's config splits it.
    return node.op == Op::matmul && !target.is_gpu()
               ? by_slabs(node, operands)
               : in_two_steps(node, operands, target.is_gpu());
  });
}

}  // namespace tilestitch::ir
