#include "compiler/ops/convolution_adjoints.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/transposed_convolutions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"

namespace tilestitch::ops {
namespace {

/// For windows of a symbolic size, which leave no choice but to scatter.
Value by_scattering(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                    const Shape& shape) {
  const Value blank = alias(expand(like(x, 0.0), shape));
  const Value padded =
      pad(blank, concatenated({0, 0}, sliding.before), concatenated({0, 0}, sliding.after), 0.0);
  const Value forward = convolve(padded, weight, to_shape(sliding.steps),
                                 to_shape(sliding.dilation), groups, x.shape());
  return gradients({forward}, {x}, {blank}).front();
}

}  // namespace

Value image_gradient(Value cotangent, Value weight, const Shape& image, const Sliding& sliding,
                     std::int64_t groups) {
  const Shape window = plane_of(weight);
  const Shape plane(image.begin() + 2, image.end());
  // Phases need the filters in another order, which few pixels do not pay for, and enough outputs
  // to fill the vectors. Adding overlaps costs little beside a product with many inputs.
  constexpr std::int64_t kMostTaps = 64;
  constexpr std::int64_t kManyChannels = 16;
  const auto typical = [&](const Sym& it) { return it.evaluate(weight.graph().symbols); };
  const std::int64_t inputs = typical(weight.size(0)) / groups;
  const std::int64_t pixels = typical(cotangent.size(0) * element_count(plane_of(cotangent)));
  const bool has_few_pixels = pixels < (sliding.steps == Axes(plane.size(), 1) ? 2 : 4) * inputs;
  if (provably_at_most(element_count(window), kMostTaps) && element_count(window).is_constant() &&
      element_count(window) != 0 && sliding.dilation == Axes(plane.size(), 1) &&
      inputs >= kManyChannels && (has_few_pixels || typical(weight.size(1)) < kManyChannels)) {
    return by_overlapping(cotangent, weight, sliding, groups, plane, has_few_pixels);
  }
  if (has_known_phases(window, sliding))
    return in_phases(cotangent, weight, sliding, groups, plane);
  Sliding exact = sliding;
  for (std::int64_t i = 0; i < std::ssize(plane); ++i)
    exact.after[i] =
        sliding.covered(cotangent.size(2 + i), window, i) - sliding.before[i] - plane[i];
  return by_scattering(cotangent, weight, exact, groups, image);
}

Value transposed_convolution(Value x, Value weight, std::optional<Value> bias,
                             const Sliding& sliding, std::int64_t groups) {
  if (x.rank() < 3 || weight.rank() != x.rank() || x.size(1) != weight.size(0) || groups < 1 ||
      provably_at_most(1, mod(x.size(1), groups))) {
    fail("transposed_convolution({}, {}): the channels differ, or do not fit {} group(s)", x.type(),
         weight.type(), groups);
  }
  const Shape window = plane_of(weight);
  sliding.check(x, window);
  Shape shape{x.size(0), weight.size(1) * groups};
  for (std::size_t i = 0; i < window.size(); ++i)
    shape.push_back(sliding.covered(x.shape()[2 + i], window, i) - sliding.before[i] -
                    sliding.after[i]);
  Value result = image_gradient(widen(x), widen(weight), shape, sliding, groups);
  if (bias)
    result = result + reshape(widen(*bias), concatenated({shape[1]}, Shape(window.size(), 1)));
  return cast(result, x.dtype());
}

Value filter_gradient(Value cotangent, Value x, const Shape& window, const Sliding& sliding,
                      std::int64_t groups) {
  const auto axes = std::ssize(window);
  const Sym& batch = x.size(0);
  const Sym inputs = floor_div(x.size(1), groups);
  const Sym outputs = floor_div(cotangent.size(1), groups);
  const Shape places = plane_of(cotangent);
  const Shape shape = concatenated({cotangent.size(1), inputs}, window);
  Sliding counted = sliding;
  counted.places = places;
  const Value patches = windows(x, window, counted, 0.0);
  const Axes taps = all_axes(2 + axes, {0, 1});
  Axes terms = all_axes(patches.rank(), all_axes(2 + axes, {0}));
  if (inputs == 1 && outputs == 1) {
    const Shape spread = concatenated(concatenated({batch, groups}, Shape(axes, 1)), places);
    return reshape(reduce(Op::add, patches * reshape(cotangent, spread), terms, false), shape);
  }
  // The sum runs over all places of all images, and the columns have their channels last.
  const Sym depth = batch * element_count(places);
  const Value left = reshape(
      permute(reshape(cotangent, {batch, groups, outputs, element_count(places)}), {1, 2, 0, 3}),
      {groups, outputs, depth});
  std::ranges::copy(taps, std::back_inserter(terms));
  terms.push_back(1);
  // The groups are parted before any axes are merged, which keeps the addresses simple.
  const Shape taken = concatenated(concatenated({batch}, places), window);
  const Value grouped = reshape(permute(patches, terms), concatenated(taken, {groups, inputs}));
  Axes order = all_axes(grouped.rank(), {grouped.rank() - 2});
  order.insert(order.begin(), grouped.rank() - 2);
  const Value right =
      reshape(permute(grouped, order), {groups, depth, element_count(window) * inputs});
  const Value sums = reshape(matmul(left, right), {shape[0], element_count(window), inputs});
  return reshape(transpose(sums, 1, 2), shape);
}

}  // namespace tilestitch::ops
