#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::onnx {

/// Undoes what exporters do to operators that ONNX lacked, so that passes find what they would in
/// the model's own graph. It removes dead code too, and leaves bodies as they are.
ir::Graph rewrite_idioms(const ir::Graph& imported);

}  // namespace tilestitch::onnx
