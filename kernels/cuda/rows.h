// What the threads of one row do together: totals, running totals, sorting and rotating.
#pragma once

#include "kernels/cuda/memory.h"

namespace ts {

/// A sum of so many f32 terms that it would lose digits. A few at a time, they move on to f64.
class LongSum {
 public:
  TS_INLINE LongSum(f32 start) : recent_(start) {}

  TS_INLINE LongSum plus(f32 term) const {
    constexpr int kBatch = 32;
    LongSum sum = *this;
    sum.recent_ += term;
    if (++sum.count_ < kBatch) return sum;
    LongSum moved(0);
    moved.earlier_ = earlier_ + sum.recent_;
    return moved;
  }

  TS_INLINE explicit operator f32() const { return f32(earlier_ + recent_); }

 private:
  f64 earlier_ = 0;
  f32 recent_;
  int count_ = 0;
};

TS_INLINE LongSum add(LongSum sum, f32 term) { return sum.plus(term); }

/// What a shuffle carries.
template <class T>
using Shuffled = Either<(sizeof(T) < 4), i32, T>;

/// Gives each thread of the block one place to show its value to the others.
template <class T>
TS_INLINE const T* publish(T value) {
  T* places = shared<T>();
  __syncthreads();  // The last values may still be being read.
  places[threadIdx.x] = value;
  __syncthreads();
  return places;
}

/// A block in which `Lanes` threads share each row. They are neighbours, unless neighbours run
/// `Across` the rows. All threads of the block call these functions together.
template <int Threads, int Lanes, bool Across>
struct Rows {
  static constexpr u32 kRows = Threads / Lanes;
  /// From one lane of a row to the next.
  static constexpr u32 kSpacing = Across ? kRows : 1;

  TS_INLINE static int lane() { return threadIdx.x / kSpacing % Lanes; }
  TS_INLINE static int slot() { return Across ? threadIdx.x % kRows : threadIdx.x / Lanes; }

  /// Every lane gets the same number.
  template <class T, class Combine>
  TS_INLINE static T total(T value, Combine combine) {
    const u32 first = threadIdx.x - lane() * kSpacing;
#pragma unroll
    for (u32 distance = kSpacing; distance < kSpacing * Lanes && distance < kWarp; distance *= 2) {
      value = combine(value, T(__shfl_xor_sync(kWholeWarp, Shuffled<T>(value), distance)));
    }
    if constexpr (Lanes > 1 && kSpacing * Lanes > kWarp) {
      constexpr u32 kApart = kSpacing > kWarp ? kSpacing : kWarp;
      const T* values = publish(value) + first;
      value = values[0];
#pragma unroll
      for (u32 at = kApart; at < kSpacing * Lanes; at += kApart) value = combine(value, values[at]);
    } else if constexpr (Lanes > 1) {
      value = T(__shfl_sync(kWholeWarp, Shuffled<T>(value), first % kWarp));
    }
    return value;
  }

  /// `carried`, combined with the values of the lanes up to this one. It then takes in all lanes.
  template <class T, class Combine>
  TS_INLINE static T scan(T& carried, T value, Combine combine) {
    static_assert(!Across || Lanes == 1);
    if constexpr (Lanes == 1) return carried = combine(carried, value);
    constexpr int kWidth = Lanes < kWarp ? Lanes : kWarp;
#pragma unroll
    for (int distance = 1; distance < kWidth; distance *= 2) {
      const auto earlier = T(__shfl_up_sync(kWholeWarp, Shuffled<T>(value), distance, kWidth));
      if (lane() % kWidth >= distance) value = combine(earlier, value);
    }
    T before = carried;
    if constexpr (Lanes > kWarp) {
      const T* values = publish(value) + slot() * Lanes;
#pragma unroll
      for (int last = kWarp - 1; last < Lanes; last += kWarp) {
        carried = combine(carried, values[last]);
        if (last < (lane() & -kWarp)) before = carried;
      }
    } else {
      const auto last = T(__shfl_sync(kWholeWarp, Shuffled<T>(value), kWidth - 1, kWidth));
      carried = combine(carried, last);
    }
    return combine(before, value);
  }

  /// Replaces the first `count` keys with the positions of the lowest, by a bitonic network. All
  /// its comparisons point one way, so the row needs no padding. The positions follow the keys.
  TS_INLINE static void sort(i64* keys, Index extent, Index count, bool is_live) {
    i64* positions = keys + extent;
    const Index end = is_live ? extent : 0;
    for (Index at = lane(); at < end; at += Lanes) positions[at] = at;
    for (Index run = 1; run < extent; run *= 2) {
      for (Index distance = run; distance > 0; distance /= 2) {
        __syncthreads();
        for (Index pair = lane(), low = 0; (low = 2 * pair - (pair & (distance - 1))) < end;
             pair += Lanes) {
          const Index high = low ^ (distance == run ? 2 * run - 1 : distance);
          if (high < end) put_in_order(keys, positions, low, high);
        }
      }
    }
    __syncthreads();
    for (Index at = lane(); is_live && at < count; at += Lanes) keys[at] = positions[at];
  }

  /// The Walsh-Hadamard transform of each block of the row, after the signs are flipped as
  /// ir::hadamard_sign() does. A team of neighbouring lanes holds a block in its registers.
  template <int Width>
  TS_INLINE static void hadamard(f32* row, Index extent, bool is_live) {
    constexpr int kTeam = Across ? 1 : (Lanes < Width / 4 ? Lanes : Width / 4);
    constexpr int kOwn = Width / kTeam;
    const int first = lane() % kTeam * kOwn;
    for (Index start = 0; start < extent; start += Lanes * kOwn) {
      const Index at = start + lane() * kOwn;
      auto own = Pack<f32, kOwn>::load(row + at, is_live && at < extent);
#pragma unroll
      for (int e = 0; e < kOwn; ++e) {
        if (__popc((first + e) / 8 & (first + e) % 8) % 2 != 0) own.at[e] = -own.at[e];
      }
#pragma unroll
      for (int distance = 1; distance < Width; distance *= 2) {
        const auto before = own;
#pragma unroll
        for (int e = 0; e < kOwn; ++e) {
          const f32 other = distance < kOwn
                                ? before.at[(e ^ distance) % kOwn]
                                : __shfl_xor_sync(kWholeWarp, before.at[e], distance / kOwn);
          const bool is_upper = ((distance < kOwn ? e : first) & distance) != 0;
          own.at[e] = (is_upper ? -before.at[e] : before.at[e]) + other;
        }
      }
      if (is_live && at < extent) own.store(row + at);
    }
  }

 private:
  TS_INLINE static void put_in_order(i64* keys, i64* positions, Index low, Index high) {
    const i64 key = keys[low];
    const i64 position = positions[low];
    if (key < keys[high] || (key == keys[high] && position < positions[high])) return;
    keys[low] = keys[high];
    positions[low] = positions[high];
    keys[high] = key;
    positions[high] = position;
  }
};

}  // namespace ts
