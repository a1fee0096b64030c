// Weights with a scale and an offset for each group, which become floats just before an engine
// reads them. In a panel, a group is `Bits` rows of words with its codes, and then those two rows
// of f32.
#pragma once

#include "kernels/cpu/nibbles.h"

namespace ts {

template <int Bits, class Engine, class Lane, i64 Width>
struct ScaledStrip {
  const u8* data;

  TS_INLINE void decode(i64 depth, Lane* to) const {
    const auto* group = reinterpret_cast<const i32*>(data);
    for (i64 k = 0; k < depth; k += kGroup, group += (Bits + 2) * Width) {
#pragma unroll
      for (i64 column = 0; column < Width; column += kLanes)
        decode_group(group + column, to + k / Engine::kTerms * Width + column);
    }
  }

 private:
  TS_INLINE static void decode_group(const i32* group, Lane* to) {
    constexpr int kInWord = 32 / Bits;
    const Vec<f32> scale = reinterpret<f32>(load(group + Bits * Width));
    const Vec<f32> offset = reinterpret<f32>(load(group + (Bits + 1) * Width));
    for (int row = 0; row < Bits; ++row) {
      const Vec<i32> word = load(group + row * Width);
      const auto weight = [&](int i) TS_LAMBDA {
        return convert<f32>(word << (32 - Bits - i * Bits) >> (32 - Bits)) * scale + offset;
      };
#pragma unroll
      for (int i = 0; i < kInWord; i += Engine::kTerms, to += Width) {
        if constexpr (Engine::kTerms == 1) {
          store(to, weight(i));
        } else {
          store(to, __builtin_bit_cast(Vec<Lane>, nearest_bf16(weight(i)) >> 16 |
                                                      (nearest_bf16(weight(i + 1)) & 0xFFFF0000)));
        }
      }
    }
  }
};

template <int Bits>
struct ScaledCodes {
  static constexpr i64 kGroupBytes = 4 * (Bits + 2);
  static constexpr bool kStayInRegisters = false;
  template <class Engine, class Lane, i64 Width>
  using Strip = ScaledStrip<Bits, Engine, Lane, Width>;
};

}  // namespace ts
