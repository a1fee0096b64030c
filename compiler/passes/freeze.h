#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/target.h"

namespace tilestitch::ir {

/// When a value becomes known. Ordered, so that a node takes the latest of its operands'.
enum class BindingTime : std::uint8_t { always, with_weights, at_call };

/// By value id.
std::vector<BindingTime> find_binding_times(const Graph& graph);

/// Folds some weights, and packs the ones that matrix products read into the target's panels.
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

FrozenGraph freeze(const Graph& graph, const Target& target);

}  // namespace tilestitch::ir
