#pragma once

#include "compiler/ops/cells.h"
#include "frontends/onnx/call.h"

namespace tilestitch::onnx {

/// What a recurrent operator's `activations` name, one direction's after the other's. `usual` is
/// the default of one direction.
std::vector<ops::Activation> gate_functions(const Call& call, const std::vector<std::string>& usual,
                                            std::int64_t directions);

}  // namespace tilestitch::onnx
