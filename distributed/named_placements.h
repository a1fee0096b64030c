#pragma once

#include "compiler/ir/text.h"
#include "compiler/spmd/expand.h"
#include "tilestitch/spmd.h"

namespace tilestitch {

/// Empty if no pattern matches.
Placements placements_named(const NamedPlacements& named, const std::string& name);

/// The placements that `distribution` gives the inputs and outputs of a graph.
sharding::Request request_for(const ir::Graph& graph, const Sizes& mesh,
                              const Distribution& distribution);
inline sharding::Request request_for(const ir::Graph& graph, const Sizes& mesh,
                                     const NamedPlacements& named) {
  return request_for(graph, mesh, Distribution{.named = named});
}

/// A misspelt pattern would otherwise replicate its tensors without a word.
void expect_each_matches(const NamedPlacements& named, const std::vector<std::string>& names);
void expect_each_matches(const NamedPlacements& named, const std::vector<ir::Entry>& entries);

}  // namespace tilestitch
