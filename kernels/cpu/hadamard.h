// The Walsh-Hadamard transform of each block of a row, after some of its signs are flipped.
#pragma once

#include "kernels/cpu/loops.h"

namespace ts {

/// One round of butterflies for each power of two from `Distance` on. The block is one vector,
/// however many registers that takes.
template <int Distance, class Block, int... Lane>
TS_INLINE Block butterflies(Block v, Sequence<int, Lane...> lanes) {
  const Block signs{((Lane & Distance) != 0 ? -1.0F : 1.0F)...};
  v = v * signs + __builtin_shufflevector(v, v, (Lane ^ Distance)...);
  if constexpr (2 * Distance < sizeof...(Lane)) return butterflies<2 * Distance>(v, lanes);
  return v;
}

/// As ir::hadamard_sign() flips them.
template <class Block, int... Lane>
TS_INLINE Block flip_signs(Block v, Sequence<int, Lane...> /*lanes*/) {
  return v * Block{(__builtin_parity(Lane / 8 & Lane % 8) != 0 ? -1.0F : 1.0F)...};
}

template <int Width>
TS_INLINE void hadamard(f32* row, i64 extent) {
  using Block = f32 __attribute__((ext_vector_type(Width)));
  const __make_integer_seq<Sequence, int, Width> lanes;
  for (i64 at = 0; at < extent; at += Width) {
    Block v;
    __builtin_memcpy(&v, row + at, sizeof v);
    v = butterflies<1>(flip_signs(v, lanes), lanes);
    __builtin_memcpy(row + at, &v, sizeof v);
  }
}

}  // namespace ts
