#include <algorithm>
#include <bit>
#include "base/number.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/image_layouts.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// A smaller reduction is over before a second thread could help.
constexpr std::int64_t kFewestElements = 1 << 17;
/// With this many terms in the inner axes, the outermost reduced axis gives the parts as it is.
constexpr std::int64_t kLongEnoughPart = 512;
/// This many rows of any length fill whole vectors.
constexpr std::int64_t kInterleaved = 16;

/// Whether the last axis is innermost in the memory that the terms come from.
bool lies_in_rows(Value x) {
  const auto is_spread = [](Value it) { return it.op() == Op::broadcast; };
  while (x.op() == Op::reshape || x.node->family() == Family::elementwise) {
    const auto source = std::ranges::find_if_not(x.node->operands, is_spread);
    if (source == x.node->operands.end()) break;
    x = *source;
  }
  return innermost_axis(x) == x.rank() - 1;
}

std::optional<Value> in_two_steps(const Node& node, const std::vector<Value>& operands,
                                  const PassPolicy& policy) {
  if (node.op != Op::reduce) return std::nullopt;
  const Value x = operands[0];
  const auto typical = [&](const Sym& size) { return size.evaluate(node.graph->symbols); };
  Axes axes = node.integers("axes");
  std::erase_if(axes, [&](std::int64_t axis) { return x.size(axis) == 1; });
  if (axes.empty()) return std::nullopt;
  const std::int64_t results = typical(element_count(node.type().shape));
  const std::int64_t terms = typical(element_count(take(x.shape(), axes)));
  if (results * terms < kFewestElements) return std::nullopt;
  const Sym row = element_count(take(x.shape(), all_axes(x.rank(), all_axes(axes.back() + 1))));
  const std::int64_t parts = policy.reduction_parts(results, terms, row != 1);
  if (parts == 1) return std::nullopt;
  const auto reduced = [&](Value some, const Axes& along) {
    Attributes attributes = node.attributes;
    attributes["axes"] = to_shape(along);
    return x.graph().add(Op::reduce, {some}, attributes);
  };
  const std::int64_t first = axes.front();
  const Axes others(axes.begin() + 1, axes.end());
  if (typical(element_count(take(x.shape(), others))) >= kLongEnoughPart) {
    const Value partial = reduced(x, others);
    return reduced(in_two_steps(*partial.node, {x}, policy).value_or(partial), {first});
  }

  const std::int64_t count = std::min(parts, typical(x.size(first)));
  // Where rows are shorter than a vector, each part keeps totals for several of them side by side.
  const bool interleaves = others.empty() && row != 1 && lies_in_rows(x) &&
                           provably_at_most(row, kInterleaved - 1) &&
                           typical(x.size(first)) >= count * kInterleaved * kInterleaved;
  const std::int64_t abreast = interleaves ? kInterleaved : 1;
  const std::int64_t multiple = first == x.rank() - 1 ? policy.part_multiple : abreast;
  const Sym length = floor_div(x.size(first), count * multiple) * multiple;
  Shape shape = x.shape();
  shape[first] = floor_div(length, abreast);
  if (interleaves) shape.insert(shape.begin() + first + 1, abreast);
  shape.insert(shape.begin() + first, count);
  Axes within = axes;
  for (std::int64_t& axis : within) ++axis;
  Value partial = reduced(ops::reshape(ops::slice(x, first, 0, length * count), shape), within);
  partial = reduced(partial, {first});
  if (interleaves) partial = reduced(partial, {first + 2});
  const Value total = ops::reshape(partial, node.type().shape);
  const Sym rest = x.size(first) - length * count;
  if (rest == 0) return total;
  return ops::elementwise(node.combiner(),
                          {total, reduced(ops::slice(x, first, length * count, rest), axes)});
}

/// A small, deep product becomes a batch of shallow ones, and their sum.
std::optional<Value> by_slabs(const Node& node, const std::vector<Value>& operands) {
  constexpr std::int64_t kParts = 64;
  constexpr std::int64_t kMostResults = 4096;  // More make enough tasks by themselves.
  constexpr std::int64_t kShallowestSlab = 128;
  constexpr std::int64_t kSlabMultiple = 16;
  const Value a = operands[0];
  const Value b = operands[1];
  const Sym& depth = a.size(-1);
  if (!provably_at_most(element_count(node.type().shape), kMostResults) ||
      depth.evaluate(node.graph->symbols) < kParts * kShallowestSlab) {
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
  const auto transposed = [](Value matrices) { return ops::transpose(matrices, -1, -2); };
  const Value parts =
      a.graph().add(Op::matmul, {transposed(slabs(transposed(a))), slabs(b)}, node.attributes);
  const Value total = ops::reduce(Op::add, parts, {-3}, false);
  if (covered == depth) return total;
  return total + a.graph().add(Op::matmul,
                               {ops::slice(a, -1, covered, depth - covered),
                                ops::slice(b, -2, covered, depth - covered)},
                               node.attributes);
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
  const PassPolicy& policy = backend_of(target).passes;
  const auto split = [&](const Node& node, const std::vector<Value>& operands) {
    if (node.op == Op::sort && policy.splits_sorts) return by_chunks(node, operands);
    if (node.op == Op::matmul && policy.splits_products) return by_slabs(node, operands);
    return in_two_steps(node, operands, policy);
  };
  return remove_dead_code(rewrite(graph, split));  // A step that is split again is left over.
}

}  // namespace tilestitch::ir
