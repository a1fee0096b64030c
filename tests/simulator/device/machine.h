// The simulated computer: its settings, its GPUs, and the one lock that guards everything.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "control.h"
#include "device/violation.h"

namespace simulator {

constexpr int kMultiprocessors = 4;
constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxBlockDepth = 64;
constexpr int kMaxGridWidth = 0x7FFFFFFF;
constexpr int kMaxGridHeight = 65535;
constexpr int kRegistersPerBlock = 65536;
constexpr int kDefaultSharedBytes = 48 * 1024;
constexpr size_t kMemoryBytes = size_t{4} << 30;

struct Gpu {
  int ordinal = 0;
  CUresult sticky_error = CUDA_SUCCESS;
  size_t live_bytes = 0;
};

struct Machine {
  std::mutex mutex;
  std::condition_variable_any changed;  ///< Signalled when a peer arrives or gives up.
  std::vector<Gpu> gpus;
  int arch = 0;
  int driver_version = 0;
  bool has_pools = true;
  SimulatorTraits traits;
  u64 seed = 0;
  u64 draws = 0;
  double patience_seconds = 0;  ///< How long a blocking call waits for a peer.

  u64 kernel_launches = 0;
  u64 graph_launches = 0;
  u64 instructions = 0;
  bool fails_next_allocation = false;
  std::vector<int> injected_nccl_errors;  ///< By GPU.
  /// Whether a collective runs that cannot end before one of its ranks has started it too.
  std::function<bool()> awaits_a_launch = [] { return false; };

  /// The next number of the sequence that the seed picks.
  u64 random();
  int opt_in_shared_bytes() const;
};

/// Like all state here it is never destroyed, so that static destructors may call the driver.
Machine& machine();

}  // namespace simulator
