// Weights that a model keeps as codes, with a scale and an offset for each group. They become
// floats on their way into shared memory.
#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/cuda/panels.h"

namespace ts {

/// A group has `Bits` lines of signed codes, then a line of scales and one of offsets.
template <int Bits>
struct ScaledCodes {
  static constexpr u32 kGroupBytes = (Bits + 2) * kLineBytes;
  static constexpr int kInWord = 32 / Bits;

  /// A code goes into the low bits of a float, which is several times as fast as converting it.
  TS_INLINE static f32 code_at(u32 word, int position) {
    constexpr u32 kMiddle = 0x4B000000 | 1 << (Bits - 1);
    return same_bits<f32>((word >> position * Bits & (1 << Bits) - 1) ^ kMiddle) -
           same_bits<f32>(kMiddle);
  }
};

/// Like the fetch() of a Source. A thread takes a word of each of four columns at a time.
template <int Threads, class T, int Lines, int Width, int Bits>
TS_INLINE void fetch(Tile<T, Lines, Width> tile, const Panels<ScaledCodes<Bits>>& from, Index top,
                     Index left) {
  using Format = ScaledCodes<Bits>;
  constexpr u32 kAcross = Width / 4;
#pragma unroll 2
  for (u32 part = threadIdx.x; part < Lines / Format::kInWord * kAcross; part += Threads) {
    const int line = part / kAcross * Format::kInWord;
    const int column = part % kAcross * 4;
    const Index panel = (left + column) / kPanelColumns;
    const Index group = (top + line) / kGroupDepth * Format::kGroupBytes;
    const auto words_in = [&](Index line_of_group) {
      const Index offset = line_of_group * kLineBytes + (left + column) % kPanelColumns * 4;
      return Pack<u32, 4>::load(from.near(panel, group + offset)->parts, group < from.bytes);
    };
    const auto codes = words_in((top + line) % kGroupDepth / Format::kInWord);
    const auto scales = words_in(Bits);
    const auto offsets = words_in(Bits + 1);
#pragma unroll
    for (int i = 0; i < Format::kInWord; ++i) {
      Pack<T, 4> weights;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        weights.at[e] =
            narrow<T>(::fma(Format::code_at(codes.at[e], i), same_bits<f32>(scales.at[e]),
                            same_bits<f32>(offsets.at[e])));
      }
      weights.store(tile.at(line + i, column));
    }
  }
}

}  // namespace ts
