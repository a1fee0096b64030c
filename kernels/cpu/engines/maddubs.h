// Products of bytes, four at a time, for x86 without VNNI. vpmaddubsw adds two products in 16 bits
// and saturates, so the weights must lie from -64 to 64.
#pragma once

#include "kernels/cpu/engines/madd.h"
#include "kernels/cpu/engines/vnni.h"

namespace ts {

/// It reads its operands as Vnni does.
struct Maddubs : Vnni {
  TS_INLINE static Vec<i32> multiply_add(Vec<i32> sum, Vec<i32> a, Vec<i32> b) {
    [[maybe_unused]] const Vec<i32> ones = splat(i32{0x10001});
#if defined(__AVX512BW__) && TS_LANES == 16
    return Madd::multiply_add(sum, Vec<i32>(__builtin_ia32_pmaddubsw512(a, b)), ones);
#elif defined(__AVX2__) && TS_LANES == 8
    return Madd::multiply_add(sum, Vec<i32>(__builtin_ia32_pmaddubsw256(a, b)), ones);
#else
    return Vnni::multiply_add(sum, a, b);
#endif
  }
};

}  // namespace ts
