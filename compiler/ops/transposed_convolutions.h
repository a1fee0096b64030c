#pragma once

#include "compiler/ops/windows.h"

// The ways to compute a transposed convolution, which image_gradient() chooses between. Each gives
// a result of the size `plane`, which starts after the padding `sliding.before`.
namespace tilestitch::ops {

/// Whether it is known how many taps each phase has, which in_phases() needs.
bool has_known_phases(const Shape& window, const Sliding& sliding);
Value in_phases(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                const Shape& plane);

/// Multiplies each pixel by all the filters, as they lie. The window must be of constant size, and
/// not dilated.
Value by_overlapping(Value x, Value weight, const Sliding& sliding, std::int64_t groups,
                     const Shape& plane, bool has_channels_last);

}  // namespace tilestitch::ops
