#include "compiler/ops/windows.h"

#include <utility>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// A view of shape [leading axes of x..., window..., places...].
Value windows(Value x, const Shape& window, const Sliding& sliding, Number fill) {
  const std::int64_t leading = x.rank() - std::ssize(window);
  for (const std::size_t entries : {sliding.steps.size(), sliding.padding.size(),
                                    sliding.dilation.size(), sliding.places.size()}) {
    if (leading < 0 || entries != window.size()) fail("{} has no windows of {}", x.type(), window);
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Sym reach =
        (sliding.places[i] - 1) * sliding.steps[i] + (window[i] - 1) * sliding.dilation[i] + 1;
    before[leading + i] = sliding.padding[i];
    after[leading + i] = max(reach - sliding.padding[i] - x.shape()[leading + i], 0);
  }
  const Value padded = pad(x, before, after, fill);
  Shape strides = contiguous_strides(padded.shape());
  for (std::size_t i = 0; i < window.size(); ++i) {
    strides.push_back(strides[leading + i] * sliding.steps[i]);
    strides[leading + i] *= sliding.dilation[i];
  }
  const Shape shape = concatenated(take(x.shape(), all_axes(leading)), window);
  return strided(padded, concatenated(shape, sliding.places), strides, 0);
}

Value pool(Op op, Value x, const Shape& window, const Sliding& sliding) {
  const Axes within = all_axes(x.rank(), all_axes(x.rank() - std::ssize(window)));
  const Number fill = identity_of(op, x.dtype()).value_or(0.0);
  return reduce(op, windows(x, window, sliding, fill), within, false);
}

}  // namespace

Value convolution(Value x, Value weight, std::optional<Value> bias, const Sliding& sliding,
                  std::int64_t groups) {
  if (x.rank() < 3 || weight.rank() != x.rank() || x.size(1) != weight.size(1) * groups) {
    fail("convolution({}, {}): the channels do not fit {} group(s)", x.type(), weight.type(),
         groups);
  }
  const Sym& batch = x.size(0);
  const Sym& outputs = weight.size(0);
  const Shape window = take(weight.shape(), all_axes(weight.rank(), {0, 1}));
  const Sym depth = weight.size(1) * element_count(window);
  const Value patches = windows(widen(x), window, sliding, 0.0);
  const Shape ones(window.size(), 1);
  Value result;
  if (outputs == groups) {  // One output for each group makes no matrix to multiply by.
    const Shape taps = concatenated({groups, weight.size(1)}, window);
    const Value grouped =
        reshape(patches, concatenated(concatenated({batch}, taps), sliding.places));
    result = reduce(Op::add, grouped * reshape(widen(weight), concatenated(taps, ones)),
                    all_axes(x.rank() + 1, {0, 1}), false);
  } else {
    result = matmul(reshape(widen(weight), {groups, floor_div(outputs, groups), depth}),
                    reshape(patches, {batch, groups, depth, element_count(sliding.places)}));
  }
  result = reshape(result, concatenated({batch, outputs}, sliding.places));
  if (bias) result = result + reshape(widen(*bias), concatenated({outputs}, ones));
  return cast(result, x.dtype());
}

Value max_pool(Value x, const Shape& window, const Sliding& sliding) {
  return pool(Op::max, x, window, sliding);
}

Value average_pool(Value x, const Shape& window, const Sliding& sliding, bool count_padding,
                   std::optional<std::int64_t> divisor) {
  const Value sums = pool(Op::add, widen(x), window, sliding);
  Value count = like(sums, divisor.value_or(1));
  if (!divisor) {
    Sliding counting = sliding;
    Shape counted = take(x.shape(), all_axes(x.rank(), all_axes(x.rank() - std::ssize(window))));
    for (std::size_t i = 0; count_padding && i < window.size(); ++i) {
      counted[i] += 2 * std::exchange(counting.padding[i], 0);
    }
    count = pool(Op::add, expand(count, counted), window, counting);
  }
  return cast(elementwise(Op::div, {sums, count}), x.dtype());
}

}  // namespace tilestitch::ops
