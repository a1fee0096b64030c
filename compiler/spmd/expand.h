#pragma once

#include "compiler/spmd/propagate.h"
#include "compiler/spmd/traffic.h"

namespace tilestitch::sharding {

/// A program for one device, with a sharding for each of its values.
class Expansion {
 public:
  /// Throws UserError if placements do not fit, or if the graph needs its host to run an operator.
  Expansion(const ir::Graph& graph, Request request);

  struct Local {
    /// It takes and returns row-major shards, and has the symbols of the whole program.
    ir::Graph graph;
    std::vector<Message> messages;
  };

  Local for_rank(const Sizes& coordinate) const;

  const ir::Graph& global() const { return graph_; }
  const Request& request() const { return request_; }
  const std::vector<Placements>& output_placements() const { return strategy_.output_placements; }

 private:
  ir::Graph graph_;
  Request request_;
  Strategy strategy_;
};

}  // namespace tilestitch::sharding
