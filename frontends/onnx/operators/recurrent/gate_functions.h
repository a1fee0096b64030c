#pragma once

#include <functional>

#include "frontends/onnx/call.h"

namespace tilestitch::onnx {

using GateFunction = std::function<Value(Value)>;

/// What a recurrent operator's `activations` name, one direction's after the other's. `usual` is
/// the default of one direction.
std::vector<GateFunction> gate_functions(const Call& call, const std::vector<std::string>& usual,
                                         std::int64_t directions);

}  // namespace tilestitch::onnx
