// Four-bit weights, which become a panel of bytes just before an engine reads them. ir::nibbles
// describes a group. A panel has the nibbles of all its columns, interleaved as bytes would be, and
// then each column's step and lowest integer.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

constexpr i64 kGroup = 32;
constexpr i64 kGroupBytes = kGroup / 2 + 2;

/// A lane holds the bytes of one column.
template <i64 Width, class Lane>
TS_INLINE void decode_nibbles(const u8* from, i64 depth, Lane* to) {
  using Bytes = u8 __attribute__((vector_size(sizeof(Vec<Lane>))));
  using Words = u16 __attribute__((vector_size(sizeof(Vec<Lane>))));
  constexpr u16 kLargestStep = 17;
  constexpr i64 kRows = kGroup / 2 / sizeof(Lane);
  const auto in_each_word = [](Vec<u16> v) TS_LAMBDA {
    Vec<Lane> lanes = convert<Lane>(v);
    if constexpr (sizeof(Lane) == 4) lanes |= lanes << 16;
    return __builtin_bit_cast(Words, lanes);
  };
  for (i64 k = 0; k < depth; k += kGroup, from += kGroupBytes * Width, to += 2 * kRows * Width) {
#pragma unroll
    for (i64 column = 0; column < Width; column += kLanes) {
      const Words both =
          in_each_word(load(reinterpret_cast<const u16*>(from + kGroup / 2 * Width) + column));
      const Words step = __builtin_elementwise_min(both & 0xFF, Words{} + kLargestStep);
      const auto lowest = __builtin_bit_cast(Bytes, (both & 0xFF00) | both >> 8);
      // No product passes a byte, so one multiplication of words serves two.
      const auto weights = [&](Words halves) TS_LAMBDA {
        return __builtin_bit_cast(Vec<Lane>,
                                  __builtin_bit_cast(Bytes, (halves & 0x0F0F) * step) + lowest);
      };
#pragma unroll
      for (i64 row = 0; row < kRows; ++row) {
        const auto nibbles = load_as<Words>(from + (row * Width + column) * sizeof(Lane));
        store(to + row * Width + column, weights(nibbles));
        store(to + (row + kRows) * Width + column, weights(nibbles >> 4));
      }
    }
  }
}

}  // namespace ts
