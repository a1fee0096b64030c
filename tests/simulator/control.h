// What tests can ask of the simulator. They find these in libcuda.so.1 with dlsym.
#pragma once

#include <cstdint>

extern "C" {

struct SimulatorCounters {
  std::uint64_t kernel_launches;  ///< Calls of cuLaunchKernel, captured ones too. Not replays.
  std::uint64_t graph_launches;
  std::uint64_t live_bytes;    ///< Device memory that the host has allocated and not freed.
  std::uint64_t instructions;  ///< Executed so far, each by one warp.
};

/// How the libraries behave. A test may change them while no other thread calls the simulator.
struct SimulatorTraits {
  int nccl_version = 0;  ///< 0 for the header's.
  /// Otherwise the threads that call NCCL stand for processes.
  bool ranks_share_driver = false;
  bool cublaslt_finds_algorithms = true;
};

SimulatorTraits* simulator_traits();

/// The totals over all GPUs.
void simulator_read_counters(SimulatorCounters* counters);

/// The next allocation of device memory fails with CUDA_ERROR_OUT_OF_MEMORY.
void simulator_fail_next_allocation();

/// Empty if there was none. The text stays valid until this thread asks again.
const char* simulator_last_violation();

/// Drops the work behind a failed kernel, then forgets sticky errors and the last violation.
void simulator_clear_errors();

/// The communicator on this GPU gets this ncclResult_t as its asynchronous error, the next time
/// that it is asked for one or given work, and finishes no further collective.
void simulator_inject_nccl_error(int gpu, int error);
}
