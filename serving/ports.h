#pragma once

#include "compiler/ir/graph.h"
#include "tilestitch/program.h"

namespace tilestitch {

/// Outputs have no names of their own, so files, reports and placements all call them this.
std::string output_name(std::size_t position);

std::vector<Port> input_ports(const ir::Graph& graph);
std::vector<Port> output_ports(const ir::Graph& graph);

}  // namespace tilestitch
