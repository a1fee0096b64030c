#pragma once

#include <string>

#include "compiler/ir/graph.h"
#include "driver/source_module.h"

namespace tilestitch::tools {

/// Draws the launches and the steps, with a frame around each subgraph. Weights are left out. A
/// path that ends in .dot gets Graphviz's input, as does a stream, and .svg, .png or .pdf its
/// output.
void draw(const ir::Graph& graph, const SourceModule& module, const std::string& path);

}  // namespace tilestitch::tools
