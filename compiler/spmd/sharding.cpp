#include "compiler/spmd/sharding.h"

#include <algorithm>
#include <array>
#include <deque>

#include "compiler/ops/elementwise.h"

namespace tilestitch::sharding {
namespace {

using ir::Op;

constexpr std::array kCombiners{Op::add, Op::max, Op::min};  // In the order of Reduction.

bool divides(const Sym& divisor, const Sym& size) {
  return divisor != 0 && floor_div(size, divisor) * divisor == size;
}

Sym size_of(const Split& split) {
  Sym size = 1;
  for (const Factor& factor : split) size *= factor.size;
  return size;
}

/// Takes `size` off the front of a factor, if each rank then has whole rows of the rest.
std::optional<Factor> take_front(Factor& factor, const Sym& size, const Sizes& mesh) {
  if (!divides(size, factor.size)) return std::nullopt;
  Axes& axes = factor.axes;
  auto end = axes.end();
  if (!divides(ranks_along(axes, mesh), size)) {
    while (end != axes.begin() && size != ranks_along({axes.begin(), end}, mesh)) --end;
    if (end == axes.begin()) return std::nullopt;
  }
  Factor front{size, {axes.begin(), end}};
  factor = {floor_div(factor.size, size), {end, axes.end()}};
  return front;
}

/// Deals the factors out to the dims. What is left in `factors` starts with the one that did not
/// fit.
std::optional<std::vector<Split>> deal(std::deque<Factor>& factors, const Shape& shape,
                                       const Sizes& mesh) {
  std::vector<Split> dims;
  for (Sym needed : shape) {
    Split split;
    while (needed != 1 && !factors.empty()) {
      Factor& next = factors.front();
      const bool is_whole = divides(next.size, needed);
      const auto taken = is_whole ? next : take_front(next, needed, mesh);
      if (!taken) return std::nullopt;
      if (is_whole) factors.pop_front();
      needed = floor_div(needed, taken->size);
      split.push_back(*taken);
    }
    if (needed != 1) return std::nullopt;
    dims.push_back(canonical(split, mesh));
  }
  return factors.empty() ? std::optional(dims) : std::nullopt;
}

}  // namespace

Sharding replicated(const Shape& shape) {
  Sharding sharding;
  for (const Sym& size : shape) sharding.dims.push_back({{size}});
  return sharding;
}

Sharding sharding_of(const ResolvedPlacements& resolved, const ir::Type& type, const Sizes& mesh) {
  Sharding sharding{
      {},
      resolved.partial_axes,
      ops::for_dtype(kCombiners.at(static_cast<int>(resolved.reduction)), type.dtype)};
  for (std::size_t dim = 0; dim < type.shape.size(); ++dim) {
    sharding.dims.push_back(canonical({{type.shape[dim], resolved.spec[dim]}}, mesh));
  }
  return sharding;
}

Placements nearest_placements(const Sharding& sharding, const Sizes& mesh) {
  ResolvedPlacements resolved;
  for (const Split& split : sharding.dims) resolved.spec.push_back(axes_of(split));
  if (const auto position = std::ranges::find(kCombiners, sharding.combiner) - kCombiners.begin();
      position < kCombiners.size()) {
    resolved.partial_axes = sharding.partial_axes;
    resolved.reduction = static_cast<Reduction>(position);
  }
  if (const auto placements = placements_of(resolved, mesh)) return *placements;
  for (Axes& axes : resolved.spec) std::ranges::sort(axes);
  return placements_of(resolved, mesh).value();
}

Axes axes_of(const Split& split) {
  Axes axes;
  for (const Factor& factor : split)
    axes.insert(axes.end(), factor.axes.begin(), factor.axes.end());
  return axes;
}

Split canonical(const Split& split, const Sizes& mesh) {
  Split merged{{1}};
  for (const Factor& next : split) {
    Factor& last = merged.back();
    const std::int64_t ranks = ranks_along(last.axes, mesh);
    if (last.size == ranks || (next.axes.empty() && divides(ranks, last.size))) {
      last = {last.size * next.size, axes_of({last, next})};
    } else if (next != Factor{1}) {
      merged.push_back(next);
    }
  }
  return merged;
}

Shape local_shape(const Sharding& sharding, const Sizes& mesh, const Sizes& coordinate) {
  Shape shape;
  for (const Split& split : sharding.dims) {
    Sym& size = shape.emplace_back(1);
    for (const auto& [whole, axes] : split) size *= chunk_of(whole, axes, mesh, coordinate).length;
  }
  return shape;
}

double local_bytes(const Sharding& sharding, ir::Value value, const Sizes& mesh) {
  auto bytes = static_cast<double>(bytes_of(value.dtype()));
  for (const Split& split : sharding.dims) {
    for (const auto& [size, axes] : split) {
      bytes *= static_cast<double>(
          ceil_div(size.evaluate(value.graph().symbols), ranks_along(axes, mesh)));
    }
  }
  return bytes;
}

Reshaping reshaped(Sharding operand, const Shape& shape, const Sizes& mesh) {
  for (;;) {
    Split all;
    for (const Split& split : operand.dims) all.insert(all.end(), split.begin(), split.end());
    Sharding result = operand;
    result.dims = replicated(shape).dims;
    if (axes_of(all).empty()) return {operand, result};
    all = canonical(all, mesh);
    std::deque<Factor> left(all.begin(), all.end());
    if (const auto dims = size_of(all) == 0 ? std::nullopt : deal(left, shape, mesh)) {
      result.dims = *dims;
      return {operand, result};
    }
    const auto culprit =
        std::ranges::find_if(left, [](const Factor& it) { return !it.axes.empty(); });
    const std::int64_t axis = (culprit != left.end() ? culprit->axes : axes_of(all)).back();
    for (Split& split : operand.dims) {
      for (Factor& factor : split) std::erase(factor.axes, axis);
      split = canonical(split, mesh);
    }
  }
}

}  // namespace tilestitch::sharding
