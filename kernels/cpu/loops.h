// Vector loops and reductions.
#pragma once

#include "kernels/cpu/exponential.h"
#include "kernels/cpu/trigonometric.h"

namespace ts {

constexpr int kAnyTail = -1;

/// Calls body(position, lanes) for each vector from `begin` up to `end`. If elements are left over,
/// there are `Tail` of them, and the last vector is masked.
template <int Tail, class Body>
TS_INLINE void for_vectors(i64 begin, i64 end, Body body) {
  i64 at = begin;
  for (; at + kLanes <= end; at += kLanes) body(at, AllLanes{});
  if constexpr (Tail == kAnyTail) {
    if (at < end) body(at, first_lanes(end - at));
  } else if constexpr (Tail != 0) {
    if (at < end) body(at, FirstLanes<Tail>{});
  }
}

/// Steps a loop variable. After its last value it starts over, and the next one must step too.
TS_INLINE bool wraps(i64& variable, i64 extent) {
  if (++variable < extent) return false;
  variable = 0;
  return true;
}

template <int Distance, class V, int... Lane>
TS_INLINE V exchange_lanes(V v, Sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (Lane ^ Distance)...);
}

/// Moves each lane up, and fills the first ones from `fill`.
template <int Distance, class V, int... Lane>
TS_INLINE V shift_lanes(V v, V fill, Sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(v, fill, (Lane < Distance ? kLanes : Lane - Distance)...);
}

/// A running reduction.
template <class V, class Combine>
class Accumulator {
 public:
  TS_INLINE Accumulator(V identity, Combine combine)
      : identity_(identity), totals_(identity), combine_(combine) {}

  template <class Lanes>
  TS_INLINE V add(V v, Lanes lanes) {
    return totals_ = select(lanes.mask(), combine_(totals_, v), totals_);
  }

  /// For sums by lane, whose idle lanes nothing reads.
  TS_INLINE void add_product(V a, V b) { totals_ = a * b + totals_; }

  /// For terms that follow each other along the lanes. Each lane gets the total up to its own.
  template <class Lanes>
  TS_INLINE V scan(V v, Lanes lanes) {
    v = combine_(totals_, prefixes<1>(select(lanes.mask(), v, identity_)));
    totals_ = v[kLanes - 1];
    return v;
  }

  /// Each lane's own total.
  TS_INLINE V by_lane() const { return totals_; }

  /// The total of all lanes, in every lane.
  TS_INLINE V overall() const { return fold<kLanes / 2>(totals_)[0]; }

 private:
  template <int Distance>
  TS_INLINE V fold(V v) const {
    v = combine_(v, exchange_lanes<Distance>(v, LaneSequence{}));
    if constexpr (Distance > 1) return fold<Distance / 2>(v);
    return v;
  }

  template <int Distance>
  TS_INLINE V prefixes(V v) const {
    v = combine_(shift_lanes<Distance>(v, identity_, LaneSequence{}), v);
    if constexpr (2 * Distance < kLanes) return prefixes<2 * Distance>(v);
    return v;
  }

  V identity_;
  V totals_;
  Combine combine_;
};

/// The highest or the lowest of floats. NaN is noted aside, where the next step need not wait for
/// it.
template <bool Highest, class V>
class Extreme {
 public:
  template <class Lanes>
  TS_INLINE void add(V v, Lanes lanes) {
    v = select(lanes.mask(), v, best_);
    best_ = better(best_, v);
    is_spoiled_ |= as_mask(v != v);
  }

  TS_INLINE V by_lane() const { return select(is_spoiled_, V(not_a_number()), best_); }
  TS_INLINE V overall() const {
    const V best = Accumulator(best_, [](V a, V b) { return better(a, b); }).overall();
    return any(is_spoiled_) ? V(not_a_number()) : best;
  }

 private:
  TS_INLINE static V better(V a, V b) { return (Highest ? a > b : a < b) ? a : b; }

  V best_ = Highest ? -infinity() : infinity();
  Mask is_spoiled_ = 0;
};

/// The highest of f32 numbers that are not negative. Their bits sort as they do, with NaN on top.
class HighestMagnitude {
 public:
  template <class Lanes>
  TS_INLINE void add(Vec<f32> v, Lanes lanes) {
    best_ = __builtin_elementwise_max(best_, reinterpret<i32>(v) & lanes.mask());
  }

  TS_INLINE Vec<f32> by_lane() const { return reinterpret<f32>(best_); }
  TS_INLINE Vec<f32> overall() const {
    return reinterpret<f32>(splat(__builtin_reduce_max(best_)));
  }

 private:
  Vec<i32> best_ = 0;
};

/// A sum of so many f32 terms that it would lose digits. A few at a time, they move on to f64.
class LongSum {
 public:
  template <class Lanes>
  TS_INLINE void add(Vec<f32> v, Lanes lanes) {
    constexpr int kBatch = 32;
    recent_ = select(lanes.mask(), recent_ + v, recent_);
    if (++count_ == kBatch) [[unlikely]] {
      earlier_ = totals();
      recent_ = 0;
      count_ = 0;
    }
  }

  TS_INLINE void add_product(Vec<f32> a, Vec<f32> b) { add(a * b, AllLanes{}); }

  TS_INLINE Vec<f32> by_lane() const { return convert<f32>(totals()); }
  TS_INLINE Vec<f32> overall() const {
    return convert<f32>(Accumulator(totals(), [](auto a, auto b) { return a + b; }).overall());
  }

 private:
  TS_INLINE Vec<f64> totals() const { return earlier_ + convert<f64>(recent_); }

  Vec<f64> earlier_ = 0;
  Vec<f32> recent_ = 0;
  int count_ = 0;
};

}  // namespace ts
