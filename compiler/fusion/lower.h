#pragma once

#include <string>
#include <vector>

#include "compiler/fusion/kernel.h"
#include "compiler/ir/graph.h"
#include "runtime/plan.h"
#include "runtime/target.h"

namespace tilestitch::fusion {

/// A kernel that a plan launches, and what the tuner should know about those launches.
struct PlannedKernel {
  Kernel kernel;
  int launches = 0;
  Sizes typical_sizes{};
  /// For each buffer, whether it holds one of the plan's inputs, such as a weight.
  std::vector<bool> is_plan_input{};
  /// The calls in the user's program whose results its first launch computes.
  std::vector<Origin> origins{};
};

struct Lowered {
  Plan plan;
  /// Each distinct kernel once, however often it is launched.
  std::vector<PlannedKernel> kernels;
  /// The graphs that the plan's actions run.
  std::vector<ir::Body> bodies;
  /// For each of the plan's subgraphs, its position in ir::subgraphs_of().
  std::vector<int> subgraph_positions;
  /// The size of all inputs, which tells whether weights stay in the caches between calls.
  std::int64_t input_bytes = 0;
};

/// Fuses a graph into kernels. It must have been through copy_for_host() and partition().
Lowered lower(const ir::Graph& graph, const Target& target);

std::string to_string(const Lowered& lowered);

}  // namespace tilestitch::fusion
