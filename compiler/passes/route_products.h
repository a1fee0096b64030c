#pragma once

#include <optional>

#include "compiler/passes/passes.h"

namespace tilestitch::ir {

/// How a product takes whole matrices out of a table of them, as a mixture takes its experts.
struct Routing {
  int operand = 0;  ///< The product's, which is views and casts of the gather.
  Value gather;
  bool has_depth_last = false;  ///< Whether the table is [count, columns, depth].

  Value table() const { return gather.node->operands[0]; }
  const Sym& count() const { return table().size(0); }
  const Sym& depth() const { return table().size(has_depth_last ? 2 : 1); }
  const Sym& columns() const { return table().size(has_depth_last ? 1 : 2); }
};

/// It adds nothing to the graph.
std::optional<Routing> routing_of(const Node& product);

/// Has such products read their matrices in the table, on a CPU. It is the table that gets rounded,
/// quantised and packed, so the passes that do that for other products leave these alone.
Graph route_products(const Graph& graph, const PassOptions& options, const Target& target);

}  // namespace tilestitch::ir
