#include "frontends/onnx/operators/images/taps.h"

#include <span>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::onnx {
namespace {

using ir::Op;

/// Each is a gather in the kernel.
constexpr std::int64_t kMostCorners = 256;

Value one_tap(Value all, std::int64_t tap) {
  return ops::reshape(ops::slice(all, 0, tap, 1), take(all.shape(), all_axes(all.rank(), {0})));
}

/// Taps as the gathers take them.
struct Located {
  std::int64_t axis;
  Value indices;
  std::optional<Value> weights;
  std::optional<Value> is_inside;
};

Value blend_along(Value x, ops::Subscripts& subscripts, std::span<const Located> axes, Op combine) {
  if (axes.empty()) return ops::index(x, subscripts, false);
  const auto& [axis, indices, weights, is_inside] = axes.front();
  Value total;
  for (std::int64_t tap = 0; tap < indices.size(0).constant(); ++tap) {
    subscripts.at(axis) = one_tap(indices, tap);
    Value term = blend_along(x, subscripts, axes.subspan(1), combine);
    // A weight of zero would make NaN of an infinity at the edge.
    if (is_inside) term = ops::where(one_tap(*is_inside, tap), term, ops::like(term, 0.0));
    if (weights) term = term * ops::cast(one_tap(*weights, tap), term.dtype());
    total = tap == 0 ? term : ops::elementwise(combine, {total, term});
  }
  return total;
}

}  // namespace

Taps Filter::around(Value positions, const Sym& reach, std::optional<Value> scale) const {
  const Shape column = concatenated({2 * reach}, Shape(positions.rank(), 1));
  const Value offsets = ops::cast(ops::iota(positions.graph(), column, 0), positions.dtype()) -
                        size_like(positions, reach - 1);
  const Value below = ops::unary(Op::floor, positions);
  Value d = ops::unary(Op::abs, offsets - (positions - below));
  if (scale) d = ops::clamp(d * *scale, std::nullopt, size_like(d, radius()));
  if (!is_cubic) return {below + offsets, ops::like(d, 1.0) - d};
  const Value near = (d * (sharpness + 2) + -(sharpness + 3)) * d * d + 1;
  const Value far = (((d + -5) * d + 8) * d + -4) * sharpness;
  return {below + offsets, ops::where(ops::less(d, ops::like(d, 1.0)), near, far)};
}

Taps only_at(Value places) { return {ops::reshape(places, concatenated({1}, places.shape()))}; }

Value size_like(Value model, const Sym& size) {
  return ops::cast(ops::size_value(model.graph(), size), model.dtype());
}

Value is_within(Value places, const Sym& extent) {
  return ops::less(ops::like(places, -1.0), places) & ops::less(places, size_like(places, extent));
}

Value indices_within(Value places, const Sym& extent) {
  if (!is_float(places.dtype())) return places;
  // NaN fails the comparison. The last place of a long axis may have no float of its own.
  const Value zero = ops::like(places, 0.0);
  const Value near = ops::where(ops::less(zero, places),
                                ops::clamp(places, std::nullopt, size_like(places, extent)), zero);
  return ops::clamp(ops::cast(near, DType::i64), std::nullopt,
                    ops::size_value(places.graph(), extent - 1));
}

Value blend(Value x, ops::Subscripts subscripts, const std::map<std::int64_t, Taps>& taps,
            Outside outside, Op combine) {
  std::vector<Located> axes;
  for (std::int64_t corners = 1; const auto& [axis, it] : taps) {
    corners *= it.places.size(0).constant();
    if (corners > kMostCorners) fail("{} has too many axes to interpolate along", x.type());
    axes.push_back({axis, indices_within(it.places, x.size(axis)), it.weights, std::nullopt});
    if (outside == Outside::zeros) axes.back().is_inside = is_within(it.places, x.size(axis));
  }
  subscripts.resize(x.rank());
  return blend_along(x, subscripts, axes, combine);
}

Value as_pixels(Value blended, DType dtype) {
  if (is_integer(dtype) && is_float(blended.dtype())) {
    blended = ops::clamp(ops::unary(Op::round, blended), ops::like(blended, lowest(dtype)),
                         ops::like(blended, highest(dtype)));
  }
  return ops::cast(blended, dtype);
}

}  // namespace tilestitch::onnx
