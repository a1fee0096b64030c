#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Checks every node, and what spans nodes: definition before use, symbols, outputs, and
/// the limits of base/limits.h.
void verify(const Graph& graph);

}  // namespace tilestitch::ir
