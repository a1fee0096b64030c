// Loops that find the machine's limits.
#pragma once

#include "kernels/cpu/tile.h"

namespace ts {

/// `steps` multiply-adds on each of `Chains` sums of the type `T`, which do not wait for each
/// other.
template <class Engine, class T, int Chains>
TS_INLINE void multiply_add_with(f32* data, i64 steps) {
  if constexpr (HasTiles<Engine>) {
    Engine().spin(steps);
  } else {
    Vec<T> sums[Chains];
#pragma unroll
    for (int i = 0; i < Chains; ++i) sums[i] = reinterpret<T>(load(data + i));
    auto factor =
        Engine::load_right(reinterpret_cast<const typename Engine::template Lane<T>*>(data));
    for (i64 step = 0; step < steps; ++step) {
#pragma unroll
      for (Vec<T>& sum : sums) {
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
