// The CUDA side of the names that generated expressions use. A thread holds one element, and a
// block holds one row. Math functions are NVRTC's own.
#pragma once

#include "kernels/common.h"

namespace ts {

template <class T>
using Vec = T;
using Mask = bool;

// clang-format off
template <class T> TS_INLINE T splat(T x) { return x; }
template <class T> TS_INLINE T select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> TS_INLINE bool eq(T a, T b) { return a == b; }
template <class T> TS_INLINE bool ne(T a, T b) { return a != b; }
template <class T> TS_INLINE bool lt(T a, T b) { return a < b; }
template <class T> TS_INLINE bool le(T a, T b) { return a <= b; }
template <class T> TS_INLINE T max(T a, T b) { return a != a || a > b ? a : b; }
template <class T> TS_INLINE T min(T a, T b) { return a != a || a < b ? a : b; }
template <class T> TS_INLINE T round(T x) { return ::rint(x); }
template <class T> TS_INLINE T rem(T a, T b) { return ::fmod(a, b); }
template <class To, class From> TS_INLINE To cast(From x) { return To(x); }
template <class T> TS_INLINE bool to_bool(T x) { return x != 0; }
template <class To> TS_INLINE To from_bool(bool x) { return x ? 1 : 0; }
template <class T> TS_INLINE T bit_not(T x) { return ~x; }
TS_INLINE bool bit_not(bool x) { return !x; }
TS_INLINE bool in_range(i64 position, i64 extent) { return u64(position) < u64(extent); }
TS_INLINE f32 infinity() { return __int_as_float(0x7F800000); }
TS_INLINE f32 not_a_number() { return __int_as_float(0x7FC00000); }
// clang-format on

/// Combines one value from each thread of the block, and gives all of them the result.
template <int Threads, class T, class Combine>
TS_INLINE T block_total(T value, Combine combine) {
  constexpr int kWarp = 32;
  __shared__ T of_warps[Threads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, T(__shfl_xor_sync(0xFFFFFFFF, value, distance)));
  }
  __syncthreads();  // The last total of this type may still be being read.
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < Threads / kWarp; ++warp) value = combine(value, of_warps[warp]);
  return value;
}

}  // namespace ts
