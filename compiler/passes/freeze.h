#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// When a value becomes known. Ordered, so that a node takes the latest of its operands'.
enum class BindingTime : std::uint8_t { always, with_weights, at_call };

/// By value id.
std::vector<BindingTime> find_binding_times(const Graph& graph);

/// What is computed once from some weights, such as the panels that products read.
struct Preparation {
  /// The positions of the inputs that it takes. No other preparation takes any of them.
  std::vector<int> weights{};
  /// It has no names or origins, so the same work has the same text in any program.
  Graph graph{};
};

/// A graph split into the work that depends on the weights alone, and the rest.
struct FrozenGraph {
  std::vector<Preparation> preparations{};
  /// Takes the old inputs, and then the outputs of each preparation.
  Graph main{};
};

FrozenGraph freeze(const Graph& graph);

}  // namespace tilestitch::ir
