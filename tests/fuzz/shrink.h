#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace tilestitch::test {

/// A graph that still fails, and from which no one output or node can be taken.
ir::Graph shrink(ir::Graph graph, const std::function<bool(const ir::Graph&)>& fails);

}  // namespace tilestitch::test
