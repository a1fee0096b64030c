#pragma once

#include "compiler/ops/windows.h"
#include "frontends/onnx/call.h"

namespace tilestitch::onnx {

/// The axes after the batch and the channels.
Shape spatial_shape(Value x);

std::int64_t groups_of(const Call& call);

/// How the node's attributes have a window move, without the padding that `auto_pad` asks for.
ops::Sliding stated_sliding(const Call& call, const Shape& window);

/// The same with all the padding, and with the windows over x counted.
ops::Sliding sliding_over(const Call& call, Value x, const Shape& window);

}  // namespace tilestitch::onnx
