// A transposed convolution as one product, whose overlapping results are added up.

#include <algorithm>
#include <utility>

#include "base/number.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/transposed_convolutions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// Adds up overlapping windows. The axis `taps` has their elements, and the next one their places.
/// The two become one axis, after one of size 1.
Value overlap_add(Value terms, std::int64_t taps, std::int64_t step) {
  const std::int64_t places = taps + 1;
  const std::int64_t window = terms.size(taps).constant();
  const std::int64_t overlaps = ceil_div(window, step);
  std::optional<Value> sums;
  for (std::int64_t shift = 0; shift < overlaps; ++shift) {
    const std::int64_t count = std::min(step, window - shift * step);
    Shape before(terms.rank(), 0);
    Shape after(terms.rank(), 0);
    before[places] = shift;
    after[places] = overlaps - 1 - shift;
    after[taps] = step - count;
    const Value part = pad(slice(terms, taps, shift * step, count), before, after, 0.0);
    sums = sums ? *sums + part : part;
  }
  Shape shape = sums->shape();
  shape[places] *= std::exchange(shape[taps], 1);
  return reshape(transpose(*sums, taps, places), shape);
}

}  // namespace

Value by_overlapping(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                     const Shape& plane, bool has_channels_last) {
  const auto axes = std::ssize(plane);
  const Sym& batch = x.size(0);
  const Sym inputs = floor_div(x.size(1), groups);
  const Sym& outputs = weight.size(1);
  const Shape places = plane_of(x);
  const Shape window = plane_of(weight);
  const Value pixels = reshape(x, {batch, groups, inputs, element_count(places)});
  const Value filters = reshape(weight, {groups, inputs, outputs * element_count(window)});
  Value terms;  // [batch, groups, outputs, window..., places...], in some order in memory.
  if (has_channels_last) {
    const Value rows =
        reshape(permute(pixels, {1, 0, 3, 2}), {groups, batch * pixels.size(3), inputs});
    const Value products =
        reshape(matmul(rows, filters), {groups, batch, pixels.size(3), filters.size(2)});
    terms = permute(products, {1, 0, 3, 2});
  } else {
    terms = matmul(transpose(filters, 1, 2), pixels);
  }
  terms = reshape(terms, concatenated(concatenated({batch, groups * outputs}, window), places));

  // Each axis of the window goes just before that of its places.
  Axes order{0};
  for (std::int64_t i = 0; i < axes; ++i) order.insert(order.end(), {2 + i, 2 + axes + i});
  order.insert(has_channels_last ? order.end() : order.begin() + 1, 1);
  terms = permute(terms, order);
  const std::int64_t first = has_channels_last ? 1 : 2;
  Shape shape{batch, groups * outputs};
  for (std::int64_t i = 0; i < axes; ++i) {
    const std::int64_t axis = first + 2 * i + 1;
    terms = overlap_add(terms, axis - 1, sliding.steps[i]);
    Shape before(terms.rank(), 0);
    Shape after(terms.rank(), 0);
    before[axis] = -sliding.before[i];
    after[axis] = sliding.before[i] + plane[i] - terms.size(axis);
    terms = pad(terms, before, after, 0.0);
  }
  if (!has_channels_last) return reshape(terms, concatenated(shape, plane));
  Axes back = all_axes(2 + axes, {axes + 1});
  back.insert(back.begin() + 1, axes + 1);
  return permute(reshape(terms, concatenated(concatenated({batch}, plane), {shape[1]})), back);
}

}  // namespace tilestitch::ops
