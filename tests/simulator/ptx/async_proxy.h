// Order among some of a block's threads, and with what bulk copies and wgmma do in the background.
#pragma once

#include "ptx/program.h"

namespace simulator {

constexpr u32 kChunkBytes = 16;
constexpr u32 kMostMemoryBarriers = 128;

template <size_t Count>
void raise_to(std::array<u32, Count>& clocks, const std::array<u32, Count>& others) {
  for (size_t i = 0; i < Count; ++i) clocks[i] = std::max(clocks[i], others[i]);
}

/// A vector clock: what has happened before some point. Barriers carry it from warp to warp.
struct Knowledge {
  /// By thread, the time up to which its accesses have, and up to which a proxy fence followed.
  std::array<u32, kMaxBlockThreads> accesses = {};
  std::array<u32, kMaxBlockThreads> fenced = {};
  std::array<u32, kMaxBlockThreads / kLanes> products = {};  ///< By warp, its groups of wgmma.
  std::array<u32, kMostMemoryBarriers> phases = {};          ///< By mbarrier.

  void learn(const Knowledge& other);
};

/// The end of a phase of the mbarrier with that number. The first is 1.
struct Phase {
  u32 barrier = 0;
  u32 number = 0;
};

/// Knows for each chunk of shared memory the last copy to it, and each warp's last wgmma from it.
/// Both take effect at once, but nobody may rely on that without knowing that they have ended.
class AsyncProxy {
 public:
  void reset(size_t bytes, size_t warps);

  /// `address` is for the report.
  void check_readable(u32 offset, u32 size, u32 address, const Knowledge& known) const;
  void check_writable(u32 offset, u32 size, u32 address, const Knowledge& known) const;

  void note_copy(u32 offset, Phase completion) { copies_[offset / kChunkBytes] = completion; }
  void note_product(u32 offset, u32 warp, u32 group) {
    products_[offset / kChunkBytes * warps_ + warp] = group;
  }

 private:
  size_t warps_ = 0;
  std::vector<Phase> copies_;
  std::vector<u32> products_;
};

}  // namespace simulator
