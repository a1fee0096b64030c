// Vector loops and reductions.
#pragma once

#include "kernels/cpu/math.h"

namespace ts {

template <class Body, int... Slot>
TS_INLINE void unrolled(i64 start, Body& body, Sequence<int, Slot...> /*slots*/) {
  (body(start + Slot * i64{kLanes}, AllLanes<Slot>{}), ...);
}

/// Calls body(position, lanes) for each vector from `begin` up to `end`. The last one is masked,
/// unless the caller knows that there is no `Tail`.
template <int Unroll, bool Tail, class Body>
TS_INLINE void for_vectors(i64 begin, i64 end, Body body) {
  constexpr i64 kStep = Unroll * i64{kLanes};
  i64 at = begin;
  if constexpr (Unroll > 1) {
    for (; at + kStep <= end; at += kStep) {
      unrolled(at, body, __make_integer_seq<Sequence, int, Unroll>{});
    }
  }
  for (; at + kLanes <= end; at += kLanes) body(at, AllLanes<>{});
  if constexpr (Tail) {
    if (at < end) body(at, first_lanes(end - at));
  }
}

template <int Distance, class V, int... Lane>
TS_INLINE V exchange_lanes(V v, Sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (Lane ^ Distance)...);
}

/// A running reduction. Each slot of an unrolled loop has a vector of its own, so that their
/// latencies overlap.
template <int Slots, class V, class Combine>
class Accumulator {
 public:
  TS_INLINE Accumulator(V identity, Combine combine) : combine_(combine) {
#pragma unroll
    for (V& slot : slots_) slot = identity;
  }

  template <class Lanes>
  TS_INLINE V add(V v, Lanes lanes) {
    V& slot = slots_[Lanes::kSlot % Slots];
    slot = select(lanes.mask(), combine_(slot, v), slot);
    return slot;
  }

  /// Each lane's own total.
  TS_INLINE V by_lane() const {
    V total = slots_[0];
#pragma unroll
    for (int slot = 1; slot < Slots; ++slot) total = combine_(total, slots_[slot]);
    return total;
  }

  /// The total of all lanes, in every lane.
  TS_INLINE V overall() const { return fold<kLanes / 2>(by_lane())[0]; }

 private:
  template <int Distance>
  TS_INLINE V fold(V v) const {
    v = combine_(v, exchange_lanes<Distance>(v, LaneSequence{}));
    if constexpr (Distance > 1) return fold<Distance / 2>(v);
    return v;
  }

  V slots_[Slots];
  Combine combine_;
};

template <int Slots, class V, class Combine>
TS_INLINE Accumulator<Slots, V, Combine> accumulator(V identity, Combine combine) {
  return {identity, combine};
}

}  // namespace ts
