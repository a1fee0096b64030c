#pragma once

#include "compiler/spmd/propagate.h"
#include "compiler/spmd/rank.h"

namespace tilestitch::sharding {

/// Adds what one rank computes of a node, from operands that lie as `choice` says. Sizes that are
/// used as numbers stay global.
std::vector<ir::Value> add_local(ir::Graph& graph, const ir::Node& node, const Choice& choice,
                                 std::vector<ir::Value> operands, const Rank& rank);

}  // namespace tilestitch::sharding
