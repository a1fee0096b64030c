#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Checks every node, and what spans nodes: definition before use, symbols, outputs, and
/// the limits of base/limits.h.
void verify(const Graph& graph);

/// The part of that which bounds a node's results. Symbols count at their typical values.
void expect_within_limits(const Node& node);

}  // namespace tilestitch::ir
