// Products of bytes, four at a time: unsigned on the left, and signed on the right.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

/// It has no pack_panel(), since only weights that are packed beforehand are integers.
struct Vnni {
  static constexpr int kTerms = 4;
  template <class T>
  using Lane = i32;

  TS_INLINE static Vec<i32> load_left(const u8* from) { return load_as<i32>(from); }

  TS_INLINE static Vec<i32> load_right(const i32* from) { return load(from); }

  TS_INLINE static Vec<i32> multiply_add(Vec<i32> sum, Vec<i32> a, Vec<i32> b) {
#if defined(__AVX512VNNI__) && TS_LANES == 16
    return __builtin_ia32_vpdpbusd512(sum, a, b);
#elif defined(__AVXVNNI__) && TS_LANES == 8
    return __builtin_ia32_vpdpbusd256(sum, a, b);
#else
#pragma unroll
    for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 0xFF) * (b << (24 - bit) >> 24);
    return sum;
#endif
  }
};

}  // namespace ts
