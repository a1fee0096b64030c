// Wide loads and stores, shared memory, and atomic updates.
#pragma once

#include "kernels/cuda/ops.h"

namespace ts {

constexpr int kWarp = 32;
constexpr u32 kWholeWarp = ~0U;

struct alignas(16) Chunk {
  u32 parts[4];
};

template <int Bytes>
using Word = Either<(Bytes > 8), Chunk,
                    Either<Bytes == 8, u64, Either<Bytes == 4, u32, Either<Bytes == 2, u16, u8>>>>;

/// Neighbouring elements, which move as the widest words that they fill.
template <class T, int Count>
struct Pack {
  using Unit = Word<sizeof(T) * Count>;
  static constexpr int kUnits = sizeof(T) * Count / sizeof(Unit);

  union {
    Unit units[kUnits];
    T at[Count];
  };

  TS_INLINE static Pack load(const T* from, bool is_active = true) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (is_active) pack.units[i] = reinterpret_cast<const Unit*>(from)[i];
    }
    return pack;
  }

  TS_INLINE void store(T* to) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) reinterpret_cast<Unit*>(to)[i] = units[i];
  }
};

/// The block's shared memory, whose size the launch gives.
template <class T>
TS_INLINE T* shared(int offset = 0) {
  extern __shared__ __align__(128) Chunk all_shared[];  // Tile::moved() needs that.
  return reinterpret_cast<T*>(reinterpret_cast<char*>(all_shared) + offset);
}

TS_INLINE u32 shared_address(const void* place) { return u32(__cvta_generic_to_shared(place)); }

/// Starts to copy `Bytes` into shared memory. Only the first `valid` are read, and the rest are
/// zeros.
template <int Bytes>
TS_INLINE void copy_async(u32 to, const void* from, int valid = Bytes) {
  const auto global = __cvta_generic_to_global(from);
  if constexpr (Bytes == sizeof(Chunk)) {  // Only whole chunks may bypass the L1 cache.
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(valid)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(Bytes),
                 "r"(valid)
                 : "memory");
  }
}

template <class T, class Value, class Combine>
TS_INLINE void combine_atomically(T* place, Value value, Combine combine) {
  using Bits = Word<sizeof(T)>;
  for (Bits guess = 0;;) {
    const T combined = narrow<T>(combine(widen(same_bits<T>(guess)), value));
    const Bits found = atomicCAS(reinterpret_cast<Bits*>(place), guess, same_bits<Bits>(combined));
    if (found == guess) return;
    guess = found;
  }
}

template <class T>
TS_INLINE void add_atomically(T* place, T value) {
  atomicAdd(reinterpret_cast<Wrapping<T>*>(place), Wrapping<T>(value));
}

}  // namespace ts
