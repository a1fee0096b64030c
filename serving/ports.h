#pragma once

#include "compiler/ir/graph.h"
#include "tilestitch/program.h"

namespace tilestitch {

std::vector<Port> input_ports(const ir::Graph& graph);
std::vector<Port> output_ports(const ir::Graph& graph);

}  // namespace tilestitch
