#pragma once

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// `x` is [batch, ..., channels] and padded, and `weight` [groups, outputs, channels, window...].
/// The result has the elements of [batch, places..., groups, outputs]. `windows` is what the same
/// convolution with channels first would cut, and gives the steps and the dilation.
Value channels_last_convolution(Value x, Value weight, const ir::Node& windows, const Shape& places,
                                bool is_frozen);

}  // namespace tilestitch::ops
