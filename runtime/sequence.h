#pragma once

#include <functional>
#include <vector>

#include "runtime/call_buffers.h"
#include "runtime/plan.h"
#include "runtime/schedule.h"

namespace tilestitch {

/// The launches of one subgraph in one call, as a back end gets them.
struct Sequence {
  const Plan::Subgraph& subgraph;
  const Schedule::Layout::Subgraph& sized;
  const std::vector<ReadyKernel>& kernels;
  Device device;
  CallBuffers& buffers;
  Host& host;
  Team& team;

  /// The back end calls this for each launch in turn, when its buffers may be released.
  std::function<void(const Plan::Launch&)> retire;
  /// Gives the collectives in flight a turn, if the calling thread is busy with kernels.
  std::function<void()> make_progress;
  /// It must come before any wait for the device, as such a wait has no deadline.
  std::function<void()> before_waiting;
};

}  // namespace tilestitch
