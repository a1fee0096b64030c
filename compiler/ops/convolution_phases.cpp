// A transposed convolution as a plain one for each phase of its stride.

#include <algorithm>
#include <numeric>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/transposed_convolutions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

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

}  // namespace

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

}  // namespace tilestitch::ops
