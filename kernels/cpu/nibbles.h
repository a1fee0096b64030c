// Four-bit weights, which become bytes just before an engine reads them. ir::nibbles
// describes a group. A panel has the nibbles of all its columns, interleaved as bytes would be, and
// then each column's step and lowest integer.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

constexpr i64 kGroup = 32;
constexpr i64 kGroupBytes = kGroup / 2 + 2;

/// A panel that is decoded in registers, as a tile reads it. A lane holds the bytes of one column.
template <class Engine, class Lane, i64 Width>
struct NibbleStrip {
  const u8* data;

  TS_INLINE NibbleStrip from(i64 k) const { return {data + k / kGroup * kGroupBytes * Width}; }

  /// Where a whole group is unrolled, its rows share what they have in common.
  TS_INLINE Vec<Lane> lanes(u64 k, int v) const {
    using Bytes = u8 __attribute__((vector_size(sizeof(Vec<Lane>))));
    using Words = u16 __attribute__((vector_size(sizeof(Vec<Lane>))));
    constexpr u16 kLargestStep = 17;
    constexpr u64 kHalf = kGroup / 2;
    const u8* group = data + k / kGroup * kGroupBytes * Width;
    Vec<Lane> of_column =
        convert<Lane>(load(reinterpret_cast<const u16*>(group + kHalf * Width) + v * i64{kLanes}));
    if constexpr (sizeof(Lane) == 4) of_column |= of_column << 16;
    const auto both = __builtin_bit_cast(Words, of_column);
    const Words step = __builtin_elementwise_min(both & 0xFF, Words{} + kLargestStep);
    const auto lowest = __builtin_bit_cast(Bytes, (both & 0xFF00) | both >> 8);
    auto halves = load_as<Words>(group + k % kHalf * Width + v * sizeof(Words));
    if (k % kGroup >= kHalf) halves >>= 4;
    // No product passes a byte, so one multiplication of words serves two.
    return __builtin_bit_cast(Vec<Lane>,
                              __builtin_bit_cast(Bytes, (halves & 0x0F0F) * step) + lowest);
  }

  TS_INLINE auto at(i64 k, int v) const {
    const Vec<Lane> decoded = lanes(k, v);
    return Engine::load_right(reinterpret_cast<const Lane*>(&decoded));
  }

  /// For more rows than a tile has, it pays to decode once.
  TS_INLINE void decode(i64 depth, Lane* to) const {
    constexpr i64 kRows = kGroup / sizeof(Lane);
    for (i64 k = 0; k < depth; k += kGroup, to += kRows * Width) {
      const NibbleStrip group = from(k);
#pragma unroll
      for (int v = 0; v < Width / kLanes; ++v) {
        Vec<Lane> rows[kRows];
#pragma unroll
        for (i64 row = 0; row < kRows; ++row) rows[row] = group.lanes(row * sizeof(Lane), v);
#pragma unroll
        for (i64 row = 0; row < kRows; ++row) store(to + row * Width + v * i64{kLanes}, rows[row]);
      }
    }
  }
};

template <bool StayInRegisters>
struct Nibbles {
  static constexpr i64 kGroupBytes = ts::kGroupBytes;
  static constexpr bool kStayInRegisters = StayInRegisters;
  template <class Engine, class Lane, i64 Width>
  using Strip = NibbleStrip<Engine, Lane, Width>;
};

}  // namespace ts
