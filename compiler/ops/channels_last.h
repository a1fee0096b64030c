#pragma once

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// The most that is worth doing to a convolution's weights, which depends on whether it is done
/// once.
enum class Filters : std::uint8_t { as_given, reordered, transformed };

/// `x` is [batch, ..., channels] and padded, and `weight` [groups, outputs, channels, window...].
/// The result has the elements of [batch, places..., groups, outputs]. `windows` is what the same
/// convolution with channels first would cut, and gives the steps and the dilation.
Value channels_last_convolution(Value x, Value weight, const ir::Node& windows, const Shape& places,
                                Filters filters);

}  // namespace tilestitch::ops
