// Products of 16-bit integers, two at a time, for x86 without VNNI. The instruction for bytes,
// vpmaddubsw, would saturate with weights of all 8 bits.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

/// It has no pack_panel(), since only weights that are packed beforehand are integers.
struct Madd {
  static constexpr int kTerms = 2;
  template <class T>
  using Lane = i16;

  template <class T>
  using Pairs = T __attribute__((vector_size(2 * kLanes * sizeof(T))));

  TS_INLINE static Vec<i32> load_left(const i16* from) { return load_as<i32>(from); }

  /// The weights stay bytes in memory, and are widened here.
  TS_INLINE static Vec<i32> load_right(const i16* from) {
    const auto bytes = __builtin_bit_cast(Pairs<i8>, load(from));
    return __builtin_bit_cast(Vec<i32>, __builtin_convertvector(bytes, Pairs<i16>));
  }

  /// The empty statements keep the compiler from regrouping the additions, which makes it spill.
  TS_INLINE static Vec<i32> multiply_add(Vec<i32> sum, Vec<i32> a, Vec<i32> b) {
#if defined(__AVX512BW__) && TS_LANES == 16
    sum += Vec<i32>(__builtin_ia32_pmaddwd512(a, b));
    asm("" : "+v"(sum));
#elif defined(__AVX2__) && TS_LANES == 8
    sum += Vec<i32>(__builtin_ia32_pmaddwd256(a, b));
    asm("" : "+x"(sum));
#else
    sum += (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
    return sum;
  }
};

}  // namespace ts
