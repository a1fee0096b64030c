// Tiles of 16-bit floats, as the copy engine (TMA) writes them and wgmma reads them.
#pragma once

#include "kernels/cuda/hopper/pipeline.h"

namespace ts {

/// runtime/cuda/tensor_map.cpp encodes it, with five axes.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// The matrix of a tensor map that has these coordinates along its last three axes.
struct Mapped {
  const TensorMap* map;
  Index batch[3];
};

/// The elements of one line of a strip. Those 128 bytes are what the swizzle spans.
constexpr int kStripWidth = 64;

/// `Outer` rows of a left operand or columns of a right one, `Depth` deep. Its lines run as they do
/// in global memory, along the depth or across it, and are cut into strips that follow each other.
template <int Outer, int Depth, bool AlongDepth>
class Strips {
  static constexpr u32 kLineBytes = 2 * kStripWidth;
  static constexpr u32 kStripBytes = (AlongDepth ? Outer : Depth) * kLineBytes;
  static constexpr int kStrips = ((AlongDepth ? Depth : Outer) + kStripWidth - 1) / kStripWidth;

 public:
  static constexpr u32 kBytes = kStrips * kStripBytes;

  /// Starts to copy the tile that has that corner. Beyond the matrix's edges there are zeros.
  TS_INLINE static void fetch(Stage to, const Mapped& from, Index outer, Index depth) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      asm volatile(
          "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to.address + strip * kStripBytes),
          "l"(from.map), "r"(int(AlongDepth ? depth : outer) + strip * kStripWidth),
          "r"(int(AlongDepth ? outer : depth)), "r"(int(from.batch[0])), "r"(int(from.batch[1])),
          "r"(int(from.batch[2])), "r"(to.filled.address)
          : "memory");
    }
  }

  /// The tile at `address`, from `outer` on, which is a multiple of 64.
  TS_INLINE Strips(u32 address, int outer)
      : start_(((address & 0x3FFFF) + offset_of(outer, 0)) / kUnit) {}

  /// What wgmma takes for the 16 steps of the depth from there on.
  TS_INLINE u64 descriptor(int outer, int depth) const {
    constexpr u32 kLeading = AlongDepth ? 1 : kStripBytes / kUnit;
    constexpr u64 kEightLines = 8 * kLineBytes / kUnit;
    constexpr u64 kSwizzleOf128 = 1;
    const u32 low = start_ + (offset_of(outer, depth) / kUnit + (kLeading << 16));
    return low | kEightLines << 32 | kSwizzleOf128 << 62;
  }
  static constexpr int kIsTransposed = AlongDepth ? 0 : 1;

 private:
  static constexpr u32 kUnit = 16;  ///< A descriptor counts in so many bytes.

  TS_INLINE static u32 offset_of(u32 outer, u32 depth) {
    const u32 place = AlongDepth ? depth : outer;
    return place / kStripWidth * kStripBytes + (AlongDepth ? outer : depth) * kLineBytes +
           place % kStripWidth * 2;
  }

  u32 start_;
};

}  // namespace ts
