#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// The same numbers as 16-bit floats, if they were widened from such.
Value as_narrow_as_can_be(Value value);

/// By id, whether anything sees more of a value than 16-bit floats hold.
std::vector<bool> find_precise(const Graph& graph);

}  // namespace tilestitch::ir
