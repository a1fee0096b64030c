// Products of bf16 numbers, two at a time. A lane holds two neighbours along the depth.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

/// How far into the depth one multiply-add goes, if the left operand has this type.
template <class A>
constexpr int kTerms = __is_same(A, bf16) ? 2 : 1;

TS_INLINE Vec<u32> pair_up(Vec<u16> first, Vec<u16> second) {
  return convert<u32>(first) | convert<u32>(second) << 16;
}

/// What one multiply-add takes of the left operand, in every lane.
template <class T>
TS_INLINE Vec<T> load_terms(const T* from) {
  return *from;
}

TS_INLINE Vec<u32> load_terms(const bf16* from) {
  u32 pair = 0;
  __builtin_memcpy(&pair, from, sizeof pair);
  return pair;
}

template <class V>
TS_INLINE V add_products(V sum, V a, V b) {
  return a * b + sum;
}

TS_INLINE Vec<f32> add_products(Vec<f32> sum, Vec<u32> a, Vec<u32> b) {
#if defined(__AVX512BF16__) && TS_LANES == 16
  using Pairs = __bf16 __attribute__((vector_size(64)));
  return __builtin_ia32_dpbf16ps_512(sum, __builtin_bit_cast(Pairs, a),
                                     __builtin_bit_cast(Pairs, b));
#else
  sum += reinterpret<f32>(a & 0xFFFF0000) * reinterpret<f32>(b & 0xFFFF0000);
  return sum + reinterpret<f32>(a << 16) * reinterpret<f32>(b << 16);
#endif
}

}  // namespace ts
