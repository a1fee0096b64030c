#pragma once

#include "frontends/onnx/model.h"

namespace tilestitch::onnx {

/// The newest opset of ONNX's own domain whose operators we know.
constexpr std::int64_t kNewestOpset = 29;

/// Throws one UserError that lists every operator, attribute and type that we cannot run.
void expect_supported(const Model& model);

}  // namespace tilestitch::onnx
