// Products of signed bytes, four at a time, with Arm's dot product.
#pragma once

#include "kernels/cpu/pack.h"

namespace ts {

#if defined(__ARM_FEATURE_DOTPROD) && TS_LANES == 4
using Bytes = i8 __attribute__((vector_size(16)));
// By LLVM's name for it, since Clang's builtin differs from release to release.
Vec<i32> signed_dot(Vec<i32> sum, Bytes a, Bytes b) __asm__("llvm.aarch64.neon.sdot.v4i32.v16i8");
#endif

/// It has no pack_panel(), since only weights that are packed beforehand are integers.
struct Dot {
  static constexpr int kTerms = 4;
  template <class T>
  using Lane = i32;

  TS_INLINE static Vec<i32> load_left(const i8* from) { return load_as<i32>(from); }

  TS_INLINE static Vec<i32> load_right(const i32* from) { return load(from); }

  TS_INLINE static Vec<i32> multiply_add(Vec<i32> sum, Vec<i32> a, Vec<i32> b) {
#if defined(__ARM_FEATURE_DOTPROD) && TS_LANES == 4
    return signed_dot(sum, __builtin_bit_cast(Bytes, a), __builtin_bit_cast(Bytes, b));
#else
#pragma unroll
    for (int bit = 0; bit < 32; bit += 8) sum += (a << bit >> 24) * (b << bit >> 24);
    return sum;
#endif
  }
};

}  // namespace ts
