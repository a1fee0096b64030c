#include "compiler/ops/windows.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/check.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"

namespace tilestitch::ops {
namespace {

Axes last_axes(Value x, std::int64_t count) {
  return all_axes(x.rank(), all_axes(x.rank() - count));
}

/// x with as much padding as its windows reach.
Value padded_for(Value x, const Shape& window, const Sliding& sliding, Number fill) {
  ensure(sliding.places.size() == window.size(), "the windows have not been counted");
  const std::int64_t leading = x.rank() - std::ssize(window);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Sym reach = sliding.covered(sliding.places[i], window, i);
    before[leading + i] = sliding.before[i];
    after[leading + i] = max(reach - sliding.before[i] - x.shape()[leading + i], 0);
  }
  return pad(x, before, after, fill);
}

Value pool(Op op, Value x, const Shape& window, const Sliding& sliding) {
  const Axes within = last_axes(x, std::ssize(window));
  const Number fill = identity_of(op, x.dtype()).value_or(0.0);
  return reduce(op, windows(x, window, sliding, fill), within, false);
}

/// `cut` turns a tensor into its windows over the last `axes` axes, filled up with a number.
template <class Cut>
std::pair<Value, Value> maxima(Value x, std::int64_t axes, const Cut& cut) {
  const Axes within = last_axes(x, axes);
  const Shape plane = take(x.shape(), within);
  const Value elements = cut(x, lowest(x.dtype()));
  // Vectors of i32 are twice as long, and have a minimum on more CPUs.
  const bool is_small =
      provably_at_most(element_count(plane), std::numeric_limits<std::int32_t>::max());
  const DType counter = is_small ? DType::i32 : DType::i64;
  const Value positions = cut(
      cast(reshape(iota(x.graph(), {element_count(plane)}, 0), plane), counter), highest(counter));
  const Value peaks = reduce(Op::max, elements, within, true);
  // As in PyTorch, the first of equal numbers wins, but the last of several NaNs. The lowest rank
  // wins, so a NaN has the complement of its position, which is negative and falls as that grows.
  const Value ranks =
      where(not_equal(elements, elements), unary(Op::bit_not, positions),
            where(equal(elements, peaks), positions, like(positions, highest(counter))));
  const Value best = reduce(Op::min, ranks, within, false);
  return {reshape(peaks, best.shape()),
          cast(elementwise(Op::max, {best, unary(Op::bit_not, best)}), DType::i64)};
}

Sym longest_window(const Sym& extent, const Sym& places) {
  return ceil_div(extent, places) + (mod(extent, places) == 0 ? 0 : 1);
}

/// Both are [element, place]: where the windows along one axis lie, and which elements belong to
/// them.
std::pair<Value, Value> adaptive_positions(Graph& graph, const Sym& extent, const Sym& places) {
  const Shape shape{longest_window(extent, places), places};
  const Value length = size_value(graph, extent);
  const Value count = size_value(graph, max(places, 1));
  const Value scaled = iota(graph, shape, 1) * length;
  const Value position = elementwise(Op::div, {scaled, count}) + iota(graph, shape, 0);
  const Value fits = less(position * count, scaled + length);
  return {where(fits, position, like(position, 0.0)), fits};
}

/// Like windows(), but they differ in length, so the shorter ones are filled up.
Value adaptive_windows(Value x, const Shape& places, Number fill) {
  Graph& graph = x.graph();
  const auto axes = std::ssize(places);
  const Shape plane = take(x.shape(), last_axes(x, axes));
  Shape shape;
  Sliding even{Axes(axes), Shape(axes, 0), Shape(axes, 0), Axes(axes, 1), places};
  bool is_even = true;
  for (std::int64_t i = 0; i < axes; ++i) {
    const bool divides = mod(plane[i], places[i]) == 0;
    shape.push_back(longest_window(plane[i], places[i]));
    is_even &= divides && shape[i].is_constant();
    if (is_even) even.steps[i] = shape[i].constant();
  }
  if (is_even) return windows(x, shape, even, fill);

  shape = concatenated(shape, places);
  Subscripts subscripts(x.rank() - axes);
  Value is_inside = literal(graph, 1.0, DType::boolean);
  for (std::int64_t i = 0; i < axes; ++i) {
    const auto [positions, fits] = adaptive_positions(graph, plane[i], places[i]);
    Shape spread(shape.size(), 1);
    spread[i] = shape[i];
    spread[axes + i] = places[i];
    subscripts.emplace_back(reshape(positions, spread));
    is_inside = is_inside & reshape(fits, spread);
  }
  return where(is_inside, index(x, subscripts, false), like(x, fill));
}

}  // namespace

void Sliding::check(Value x, const Shape& window) const {
  const auto fits = [&](std::size_t entries) { return entries == window.size(); };
  const auto are_positive = [](const Axes& all) {
    return std::ranges::all_of(all, [](std::int64_t it) { return it > 0; });
  };
  if (x.rank() < std::ssize(window) || !fits(steps.size()) || !fits(before.size()) ||
      !fits(after.size()) || !fits(dilation.size()) || !are_positive(steps) ||
      !are_positive(dilation) ||
      std::ranges::any_of(before, [](const Sym& it) { return provably_at_most(it, -1); })) {
    fail("{} has no windows of {} with stride {}, padding {} and dilation {}", x.type(), window,
         bracketed(steps), before, bracketed(dilation));
  }
}

Sym Sliding::covered(const Sym& count, const Shape& window, std::size_t axis) const {
  return (count - 1) * steps.at(axis) + (window[axis] - 1) * dilation.at(axis) + 1;
}

Sliding Sliding::over(Value x, const Shape& window, bool ceil_mode) const {
  check(x, window);
  Sliding counted{steps, before, after, dilation};
  for (std::size_t i = 0; i < window.size(); ++i) {
    // The latest place where a window may start, counted from the end of x.
    Sym latest = after[i] - covered(1, window, i);
    if (ceil_mode) latest = max(latest - 1, min(latest + steps[i] - 1, -1));
    const Sym& extent = x.size(x.rank() - std::ssize(window) + i);
    counted.places.push_back(floor_div(before[i] + extent + latest, steps[i]) + 1);
  }
  return counted;
}

Value windows(Value x, const Shape& window, const Sliding& sliding, Number fill) {
  return windows_within(padded_for(x, window, sliding, fill), window, to_shape(sliding.steps),
                        to_shape(sliding.dilation), sliding.places);
}

Value windows_within(Value x, const Shape& window, const Shape& steps, const Shape& dilation,
                     const Shape& places) {
  const std::int64_t leading = x.rank() - std::ssize(window);
  const Shape strides = ir::window_strides(x.shape(), steps, dilation);
  const Shape shape = concatenated(take(x.shape(), all_axes(leading)), window);
  return x.graph().add(
      Op::strided, {x},
      {{"strides", strides}, {"offset", Sym(0)}, {"steps", steps}, {"dilation", dilation}},
      {x.dtype(), concatenated(shape, places)});
}

Value convolution(Value x, Value weight, std::optional<Value> bias, const Sliding& sliding,
                  std::int64_t groups) {
  if (x.rank() < 3 || weight.rank() != x.rank() || x.size(1) != weight.size(1) * groups) {
    fail("convolution({}, {}): the channels do not fit {} group(s)", x.type(), weight.type(),
         groups);
  }
  const Sym& outputs = weight.size(0);
  const Shape window = take(weight.shape(), all_axes(weight.rank(), {0, 1}));
  const Value padded = padded_for(widen(x), window, sliding, 0.0);
  const ir::Attributes attributes{{"steps", to_shape(sliding.steps)},
                                  {"dilation", to_shape(sliding.dilation)},
                                  {"groups", Sym(groups)}};
  const Value filters = widen(weight);
  const Shape shape = concatenated({x.size(0), outputs}, sliding.places);
  // No pass has a fast path for integers, or for mixed dtypes.
  const bool stays_whole = is_float(x.dtype()) && filters.dtype() == padded.dtype();
  Value result = stays_whole ? x.graph().add(Op::convolution, {padded, filters}, attributes,
                                             {padded.dtype(), shape})
                             : convolve(padded, filters, to_shape(sliding.steps),
                                        to_shape(sliding.dilation), groups, shape);
  if (bias)
    result = result + reshape(widen(*bias), concatenated({outputs}, Shape(window.size(), 1)));
  return cast(result, x.dtype());
}

std::pair<Value, Value> max_pool(Value x, const Shape& window, const Sliding& sliding) {
  return maxima(x, std::ssize(window),
                [&](Value whole, Number fill) { return windows(whole, window, sliding, fill); });
}

std::pair<Value, Value> adaptive_max_pool(Value x, const Shape& places) {
  return maxima(x, std::ssize(places),
                [&](Value whole, Number fill) { return adaptive_windows(whole, places, fill); });
}

Value adaptive_average_pool(Value x, const Shape& places) {
  const Axes within = last_axes(x, std::ssize(places));
  const Shape plane = take(x.shape(), within);
  const auto sums = [&](Value whole) {
    const std::int64_t first = whole.rank() - std::ssize(places);
    if (std::ranges::equal(plane, places,
                           [](const Sym& a, const Sym& b) { return mod(a, b) == 0; }))
      return reduce(Op::add, adaptive_windows(whole, places, 0.0),
                    last_axes(whole, std::ssize(places)), false);
    // Uneven windows are looked up. Axis by axis, all but the last lookups take whole rows.
    for (std::int64_t i = 0; i < std::ssize(places); ++i) {
      const auto [positions, fits] = adaptive_positions(whole.graph(), plane[i], places[i]);
      Subscripts subscripts(first + i);
      subscripts.emplace_back(reshape(positions, {element_count(positions.shape())}));
      const Shape rest = take(whole.shape(), all_axes(whole.rank(), all_axes(first + i + 1)));
      const Shape leading = take(whole.shape(), all_axes(first + i));
      const Value terms = reshape(index(whole, subscripts, false),
                                  concatenated(concatenated(leading, fits.shape()), rest));
      const Value belongs = reshape(fits, concatenated(fits.shape(), Shape(rest.size(), 1)));
      whole = reduce(Op::add, where(belongs, terms, like(whole, 0.0)), {first + i}, false);
    }
    return whole;
  };
  return cast(sums(widen(x)) / sums(expand(like(widen(x), 1.0), plane)), x.dtype());
}

Value average_pool(Value x, const Shape& window, const Sliding& sliding, bool count_padding,
                   std::optional<std::int64_t> divisor) {
  const Value sums = pool(Op::add, widen(x), window, sliding);
  Value count = like(sums, divisor.value_or(1));
  if (!divisor) {
    Sliding counting = sliding;
    Shape counted = take(x.shape(), last_axes(x, std::ssize(window)));
    for (std::size_t i = 0; count_padding && i < window.size(); ++i) {
      counted[i] += std::exchange(counting.before[i], 0) + sliding.after[i];
    }
    count = pool(Op::add, expand(count, counted), window, counting);
  }
  return cast(elementwise(Op::div, {sums, count}), x.dtype());
}

}  // namespace tilestitch::ops
