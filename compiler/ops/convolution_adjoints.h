#pragma once

#include "compiler/ops/windows.h"

// A convolution is linear in its image and in its filters. These are its two adjoints, and so its
// gradients. Neither scatters.
namespace tilestitch::ops {

/// The adjoint of a convolution that slides so, whose windows need not be counted. The padding is
/// therefore cut off the result, and a negative amount `after` an axis lengthens it.
Value transposed_convolution(Value x, Value weight, std::optional<Value> bias,
                             const Sliding& sliding, std::int64_t groups);

/// The gradient of an image of this shape, given that of the convolution's result.
Value image_gradient(Value cotangent, Value weight, const Shape& image, const Sliding& sliding,
                     std::int64_t groups);

/// The gradient of filters with this window.
Value filter_gradient(Value cotangent, Value x, const Shape& window, const Sliding& sliding,
                      std::int64_t groups);

}  // namespace tilestitch::ops
