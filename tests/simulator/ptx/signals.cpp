#include "ptx/signals.h"

namespace simulator {

void MemoryBarrier::arrive(u32 count) {
  if (count > pending) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "too many arrivals at an mbarrier that expects ", expected,
         ", and still ", pending_bytes, " bytes");
  }
  if (awaited < phases) {
    fail(CUDA_ERROR_LAUNCH_FAILED,
         "an arrival at an mbarrier whose last phase nobody has waited for");
  }
  pending -= count;
  end_phase_if_done();
}

void MemoryBarrier::expect(i64 bytes) {
  pending_bytes += bytes;
  if (std::abs(pending_bytes) > kMostCount)
    fail(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier cannot count ", pending_bytes, " bytes");
  end_phase_if_done();
}

void MemoryBarrier::end_phase_if_done() {
  if (pending != 0 || pending_bytes != 0) return;
  pending = expected;
  completed = gathered;
  completed.phases[number] = ++phases;
}

void Signals::check_at_end() const {
  for (const auto& [address, barrier] : memory_barriers) {
    if (barrier.awaited >= barrier.copied) continue;
    fail(CUDA_ERROR_LAUNCH_FAILED, "the block ends while a bulk copy may be in flight: nobody has ",
         "waited for the mbarrier at ", hex(address));
  }
  for (const auto& [name, barrier] : named_barriers) {
    if (barrier.arrived != 0)
      fail(CUDA_ERROR_LAUNCH_FAILED, "the block ends while barrier ", name, " awaits more threads");
  }
}

}  // namespace simulator
