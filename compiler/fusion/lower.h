#pragma once

#include <string>
#include <vector>

#include "compiler/fusion/kernel.h"
#include "compiler/ir/graph.h"
#include "runtime/plan.h"

namespace tilestitch::fusion {

/// A kernel that a plan launches, and what the tuner should know about those launches.
struct PlannedKernel {
  Kernel kernel;
  int launches = 0;
  Sizes typical_sizes{};
  /// For each buffer, whether it holds one of the plan's inputs, such as a weight.
  std::vector<bool> is_plan_input{};
};

struct Lowered {
  Plan plan;
  /// Each distinct kernel once, however often it is launched.
  std::vector<PlannedKernel> kernels;
  /// The size of all inputs, which tells whether weights stay in the caches between calls.
  std::int64_t input_bytes = 0;
};

/// Fuses a graph into kernels. It must have been through copy_for_host() and partition().
Lowered lower(const ir::Graph& graph);

std::string to_string(const Lowered& lowered);

}  // namespace tilestitch::fusion
