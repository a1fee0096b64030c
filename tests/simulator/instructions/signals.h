#pragma once

#include "ptx/warp.h"

namespace simulator {

/// Fails unless that thread knows of an mbarrier at this address of shared memory.
MemoryBarrier& memory_barrier_at(Block& block, u32 address, u32 thread);

}  // namespace simulator
