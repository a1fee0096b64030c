#pragma once

#include <functional>
#include <vector>

#include "runtime/plan.h"
#include "runtime/schedule.h"

namespace tilestitch::cuda {

/// One subgraph of one call, ready for the GPU.
struct Sequence {
  const Plan::Subgraph& subgraph;
  const Schedule::Layout::Subgraph& sized;
  const std::vector<ReadyKernel>& kernels;
  /// The buffers of one launch after another.
  std::vector<void*> addresses;
  char* scratch = nullptr;  ///< If a launch can fault, it ends with room for that.
};

/// Queues the launches, or replays them. If any can fault, it calls `before_waiting`, waits for the
/// last of those, and throws the first fault.
void run(Device device, Sequence sequence, const std::function<void()>& before_waiting);

}  // namespace tilestitch::cuda
