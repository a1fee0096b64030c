#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// With channels last, the channels of a group norm's group are a short last axis. This lets
/// vectors run along all groups at once, in totals and in broadcasts.
Graph lengthen_short_axes(const Graph& graph);

}  // namespace tilestitch::ir
