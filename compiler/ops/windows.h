#pragma once

#include <optional>
#include <utility>

#include "compiler/ops/sources.h"

// Operators that slide a window over the last axes of a tensor.
namespace tilestitch::ops {

/// The sizes after the first two: the plane of an image, or the window of filters.
inline Shape plane_of(Value image) { return {image.shape().begin() + 2, image.shape().end()}; }

/// How a window moves. Each list has an entry for each axis that it slides over.
struct Sliding {
  Axes steps;
  Shape before;  ///< The padding before each axis.
  Shape after;
  Axes dilation;
  Shape places{};  ///< How many windows there are. over() counts them.

  /// The same, with the windows that fit the last axes of x. With `ceil_mode`, one more may hang
  /// over the end of the padding, unless it would start after the last element of x.
  Sliding over(Value x, const Shape& window, bool ceil_mode = false) const;
  /// Fails unless the lists fit the window, and x has axes for it.
  void check(Value x, const Shape& window) const;
  /// From the first element of the first window to the last element of the last, along one axis.
  Sym covered(const Sym& count, const Shape& window, std::size_t axis) const;
};

/// x is [batch, channels, ...] and the weight [outputs, channels / groups, ...].
Value convolution(Value x, Value weight, std::optional<Value> bias, const Sliding& sliding,
                  std::int64_t groups);

/// A view of shape [leading axes of x..., window..., places...]. Its node notes the steps and the
/// dilation, by which passes know it.
Value windows(Value x, const Shape& window, const Sliding& sliding, Number fill);

/// The same of a tensor that needs no more padding.
Value windows_within(Value x, const Shape& window, const Shape& steps, const Shape& dilation,
                     const Shape& places);

/// The maxima, and for each its position among the pooled axes, counted in row-major order.
std::pair<Value, Value> max_pool(Value x, const Shape& window, const Sliding& sliding);

/// These spread as many windows as `places` has over the last axes.
std::pair<Value, Value> adaptive_max_pool(Value x, const Shape& places);
Value adaptive_average_pool(Value x, const Shape& places);

/// Without a divisor, each sum is divided by the elements that its window covers. Padding counts
/// if `count_padding`, but what hangs over the end of the padding never does.
Value average_pool(Value x, const Shape& window, const Sliding& sliding, bool count_padding,
                   std::optional<std::int64_t> divisor);

}  // namespace tilestitch::ops
