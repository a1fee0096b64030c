#pragma once

#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Orders the nodes so that the lowerable ones form as few subgraphs as data flow allows, with the
/// extern nodes between them and in their old order. Fusion then works within each subgraph.
Graph partition(const Graph& graph);

/// An operator that the host runs, and why.
struct Break {
  std::string op;
  std::string reason;
};

std::vector<Break> breaks_of(const Graph& graph);

}  // namespace tilestitch::ir
