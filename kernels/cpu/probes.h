// Loops that find the machine's limits.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

/// `steps` multiply-adds on each of `Chains` vectors that do not wait for each other.
template <int Chains>
TS_INLINE void multiply_add(f32* data, i64 steps) {
  Vec<f32> sums[Chains];
  const Vec<f32> factor = load(data);
#pragma unroll
  for (int i = 0; i < Chains; ++i) sums[i] = load(data + i);
  for (i64 step = 0; step < steps; ++step) {
#pragma unroll
    for (Vec<f32>& sum : sums) sum = sum * factor + factor;
  }
#pragma unroll
  for (int i = 1; i < Chains; ++i) sums[0] += sums[i];
  store(data, sums[0]);
}

/// The same with an engine for integers.
template <class Engine, int Chains>
TS_INLINE void multiply_add_integers(f32* data, i64 steps) {
  Vec<i32> sums[Chains];
#pragma unroll
  for (int i = 0; i < Chains; ++i) sums[i] = reinterpret<i32>(load(data + i));
  Vec<i32> factor = sums[0];
  for (i64 step = 0; step < steps; ++step) {
#pragma unroll
    for (Vec<i32>& sum : sums) {
#ifdef __x86_64__
      asm volatile("" : "+x"(factor));  // Or else the product would be computed only once.
#endif
      sum = Engine::multiply_add(sum, factor, factor);
    }
  }
#pragma unroll
  for (int i = 1; i < Chains; ++i) sums[0] += sums[i];
  store(data, reinterpret<f32>(sums[0]));
}

/// Reads `count` elements, at `Streams` places at once.
template <int Streams>
TS_INLINE void read_through(f32* data, i64 count) {
  Vec<f32> sums[Streams] = {};
  for (i64 at = 0; at < count / Streams; at += kLanes) {
#pragma unroll
    for (int i = 0; i < Streams; ++i) sums[i] += load(data + count / Streams * i + at);
  }
#pragma unroll
  for (int i = 1; i < Streams; ++i) sums[0] += sums[i];
  store(data, sums[0]);
}

}  // namespace ts
