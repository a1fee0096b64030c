#pragma once

#include <optional>
#include <vector>

#include "compiler/spmd/sharding.h"

namespace tilestitch::sharding {

struct Request {
  Sizes mesh;
  std::vector<Placements> inputs;
  /// It may be empty. An output without placements lies as is cheapest.
  std::vector<std::optional<Placements>> outputs{};
  /// Whether such an output may be partial.
  bool allow_partial = false;
};

/// How one node runs.
struct Choice {
  std::vector<Sharding> operands;
  std::vector<Sharding> results;
};

/// It depends on no rank's coordinate, so all ranks come to the same.
struct Strategy {
  std::vector<Choice> nodes;
  std::vector<Sharding> outputs;
  std::vector<Placements> output_placements;
};

/// Gives each node, in order, the legal shardings that move the fewest bytes. Then, backwards, it
/// moves conversions to where they are cheaper or sooner: a node whose users all want only a slice
/// of its result computes only that.
Strategy propagate(const ir::Graph& graph, const Request& request);

/// An input's own name, or else its position.
std::string describe_input(ir::Value input);

}  // namespace tilestitch::sharding
