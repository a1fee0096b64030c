#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// What must hold of symbolic sizes for a node to stay within its operands. The verifier checks
/// these only at the typical values, and whoever builds the graph vouches for the others.
std::vector<Guard> conditions_of(const Node& node);

}  // namespace tilestitch::ir
