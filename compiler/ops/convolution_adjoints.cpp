#include "compiler/ops/convolution_adjoints.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/number.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"

namespace tilestitch::ops {
namespace {

Shape plane_of(Value image) { return {image.shape().begin() + 2, image.shape().end()}; }

/// Places of a transposed convolution that are equal modulo the step take the same taps, so each
/// such phase is a plain convolution. These are neighbouring phases that read the same pixels.
/// Taps of zero could make all phases alike, but would make NaN of an infinity.
struct Phases {
  std::int64_t count = 1;
  std::int64_t first_tap = 0;  ///< Of the first phase. Each further one starts a tap later.
  Sym taps;                    ///< Of each.
  Sym first_pixel;             ///< What the last tap reads for the first place.
};

/// One axis of a transposed convolution, whose places count from `origin`.
struct PhasedAxis {
  std::int64_t tap_step = 1;
  std::int64_t pixel_step = 1;
  std::vector<Phases> phases{};
  Sym places{};  ///< Of each phase.

  PhasedAxis(const Sym& window, std::int64_t step, std::int64_t dilation, std::int64_t origin,
             bool merges)
      : tap_step(step / std::gcd(step, dilation)), pixel_step(dilation / std::gcd(step, dilation)) {
    for (std::int64_t place = origin; place < origin + step; ++place) {
      Phases own;
      while (own.first_tap < tap_step && (place - own.first_tap * dilation) % step != 0)
        ++own.first_tap;
      if (own.first_tap < tap_step) own.taps = ceil_div(window - own.first_tap, tap_step);
      if (own.taps != 0)
        own.first_pixel = (place - own.first_tap * dilation) / step - (own.taps - 1) * pixel_step;
      if (!phases.empty() && continues(phases.back(), own, merges)) {
        ++phases.back().count;
      } else {
        phases.push_back(own);
      }
    }
  }

  static bool continues(const Phases& last, const Phases& next, bool merges) {
    return last.taps == next.taps &&
           (next.taps == 0 || (merges && last.first_pixel == next.first_pixel &&
                               last.first_tap + last.count == next.first_tap));
  }

  Sym span(const Phases& some) const { return places + (some.taps - 1) * pixel_step; }
};

class PhasedConvolution {
 public:
  /// The result has `lengths` places along each axis, from the origin on.
  PhasedConvolution(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                    const Axes& origins, const Shape& lengths)
      : x_(x), weight_(weight), groups_(groups), outputs_(weight.size(1)) {
    // Merged phases would part a group's outputs from the next group's, which slows what follows.
    constexpr std::int64_t kMostSeparatePhases = 9;
    const bool merges =
        groups == 1 || element_count(to_shape(sliding.steps)).constant() > kMostSeparatePhases;
    Shape before{0, 0};
    Shape after{0, 0};
    for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
      PhasedAxis& axis = axes_.emplace_back(weight.size(2 + i), sliding.steps[i],
                                            sliding.dilation[i], origins[i], merges);
      axis.places = ceil_div(lengths[i], sliding.steps[i]);
      Sym& lead = before.emplace_back();
      Sym& trail = after.emplace_back();
      for (const Phases& it : axis.phases) {
        if (it.taps == 0) continue;
        lead = max(lead, -it.first_pixel);
        trail = max(trail, it.first_pixel + axis.span(it) - x.size(2 + i));
      }
      leads_.push_back(lead);
    }
    x_ = pad(x, before, after, 0.0);
  }

  /// [batch, channels, places, phases, places, phases, ...]
  Value all_phases(std::vector<Phases> chosen = {}) const {
    if (chosen.size() == axes_.size()) return convolve_phases(chosen);
    std::vector<Value> parts;
    const auto axis = std::ssize(chosen);
    chosen.emplace_back();
    for (const Phases& it : axes_[axis].phases) {
      chosen.back() = it;
      parts.push_back(all_phases(chosen));
    }
    return concat(parts, 3 + 2 * axis);
  }

 private:
  Value convolve_phases(const std::vector<Phases>& chosen) const {
    const auto axes = std::ssize(chosen);
    Shape counts;
    Shape places;
    Shape shape{x_.size(0), groups_ * outputs_};
    Axes interleaved{0, 1, 2 + axes};
    for (std::int64_t i = 0; i < axes; ++i) {
      counts.emplace_back(chosen[i].count);
      places.push_back(axes_[i].places);
      shape.insert(shape.end(), {places[i], counts[i]});
      interleaved.insert(interleaved.end(), {3 + axes + i, 2 + i});
    }
    if (std::ranges::count(chosen, Sym(0), &Phases::taps) > 0) return expand(like(x_, 0.0), shape);

    Value pixels = x_;
    Sliding plain{Axes(axes, 1), Shape(axes, 0), Shape(axes, 0), {}, places};
    for (std::int64_t i = 0; i < axes; ++i) {
      pixels = slice(pixels, 2 + i, leads_[i] + chosen[i].first_pixel, axes_[i].span(chosen[i]));
      plain.dilation.push_back(axes_[i].pixel_step);
    }
    const Value result = convolution(pixels, filters_of(chosen), std::nullopt, plain, groups_);
    const Shape channels = concatenated(concatenated({x_.size(0), groups_}, counts), {outputs_});
    return reshape(permute(reshape(result, concatenated(channels, places)), interleaved), shape);
  }

  /// The outputs go last among the channels, so that with channels last the phases are neighbours.
  Value filters_of(const std::vector<Phases>& chosen) const {
    const Sym inputs = floor_div(weight_.size(0), groups_);
    const Shape dense = contiguous_strides(weight_.shape());
    Shape counts{groups_};
    Shape count_strides{inputs * dense[0]};
    Shape rest{outputs_, inputs};
    Shape rest_strides{dense[1], dense[0]};
    Sym offset;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const Sym stride = axes_[i].tap_step * dense[2 + i];
      counts.emplace_back(chosen[i].count);
      count_strides.push_back(dense[2 + i]);
      rest.push_back(chosen[i].taps);
      rest_strides.push_back(-stride);
      offset += chosen[i].first_tap * dense[2 + i] + (chosen[i].taps - 1) * stride;
    }
    const Value taps = strided(weight_, concatenated(counts, rest),
                               concatenated(count_strides, rest_strides), offset);
    rest[0] *= element_count(counts);
    return reshape(taps, rest);
  }

  Value x_;
  Value weight_;
  std::int64_t groups_;
  Sym outputs_;  ///< Of a group.
  std::vector<PhasedAxis> axes_;
  Shape leads_;  ///< The padding before each axis of x.
};

/// Whether it is known how many taps each phase has.
bool has_known_phases(const Shape& window, const Sliding& sliding) {
  constexpr std::int64_t kMostPhases = 1 << 12;
  for (std::size_t i = 0; i < window.size(); ++i) {
    if (sliding.steps[i] > kMostPhases ||
        (!window[i].is_constant() && mod(window[i], sliding.steps[i]) != 0))
      return false;
  }
  return true;
}

Value in_phases(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                const Shape& plane) {
  const Shape window = plane_of(weight);
  Axes origins;
  Shape lengths;
  for (std::size_t i = 0; i < plane.size(); ++i) {
    // From 0, even phases make one wide convolution, which is worth a place more.
    const bool is_even = sliding.steps[i] > 1 && mod(window[i], sliding.steps[i]) == 0;
    const Sym& before = sliding.before[i];
    origins.push_back(!before.is_constant() ? 0
                      : is_even ? before.constant() - before.constant() % sliding.steps[i]
                                : before.constant());
    lengths.push_back(before - origins[i] + plane[i]);
  }
  Value result = PhasedConvolution(x, weight, sliding, groups, origins, lengths).all_phases();
  Shape whole{result.size(0), result.size(1)};
  for (std::int64_t axis = 2; axis < result.rank(); axis += 2)
    whole.push_back(result.size(axis) * result.size(axis + 1));
  result = reshape(result, whole);
  for (std::int64_t i = 0; i < std::ssize(plane); ++i)
    result = slice(result, 2 + i, sliding.before[i] - origins[i], plane[i]);
  return result;
}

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

/// Multiplies each pixel by all the filters, as they lie, and then adds up the overlaps.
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
  const Value grouped =
      reshape(permute(patches, terms), {depth, element_count(window), groups, inputs});
  const Value right =
      reshape(permute(grouped, {2, 0, 1, 3}), {groups, depth, element_count(window) * inputs});
  const Value sums = reshape(matmul(left, right), {shape[0], element_count(window), inputs});
  return reshape(transpose(sums, 1, 2), shape);
}

}  // namespace tilestitch::ops
