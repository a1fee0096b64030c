#include "control.h"

#include "driver/streams.h"

using namespace simulator;

SimulatorTraits* simulator_traits() { return &machine().traits; }

void simulator_read_counters(SimulatorCounters* counters) {
  const Machine& it = machine();
  const std::lock_guard lock(machine().mutex);
  *counters = {it.kernel_launches, it.graph_launches, 0, it.instructions};
  for (const Gpu& gpu : it.gpus) counters->live_bytes += gpu.live_bytes;
}

void simulator_fail_next_allocation() {
  const std::lock_guard lock(machine().mutex);
  machine().fails_next_allocation = true;
}

const char* simulator_last_violation() {
  thread_local std::string text;
  const std::lock_guard lock(machine().mutex);
  text = last_report();
  return text.c_str();
}

void simulator_clear_errors() {
  const std::lock_guard lock(machine().mutex);
  for (Gpu& gpu : machine().gpus) {
    if (gpu.sticky_error == CUDA_SUCCESS) continue;
    for (const Stream* stream : streams_of(gpu)) advance(stream->last);
    gpu.sticky_error = CUDA_SUCCESS;
  }
  last_report().clear();
}

void simulator_inject_nccl_error(int gpu, int error) {
  const std::lock_guard lock(machine().mutex);
  machine().injected_nccl_errors.at(gpu) = error;
}
