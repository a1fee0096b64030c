// Vectors and masks. The source that includes this defines
// TS_LANES; vectors of every element type have that many lanes. That may be several times what a
// register holds, which unrolls a loop and interleaves the copies.
#pragma once

#include "kernels/common.h"

#define TS_LAMBDA __attribute__((always_inline))

namespace ts {

constexpr int kLanes = TS_LANES;

template <class T>
using Vec = T __attribute__((ext_vector_type(kLanes)));

/// A vector of bool: each lane is 0 or -1.
using Mask = Vec<i32>;

template <class T>
constexpr bool kIsFloat = __is_floating_point(T);

/// The integer with as many bits as T.
template <int Bytes>
struct IntegerOf;
// clang-format off
template <> struct IntegerOf<1> { using Type = i8; };
template <> struct IntegerOf<2> { using Type = i16; };
template <> struct IntegerOf<4> { using Type = i32; };
template <> struct IntegerOf<8> { using Type = i64; };
// clang-format on
template <class T>
using Bits = typename IntegerOf<sizeof(T)>::Type;

template <class T, T... Values>
struct Sequence {};
using LaneSequence = __make_integer_seq<Sequence, int, kLanes>;

template <class T>
TS_INLINE Vec<T> splat(T value) {
  return value;
}

template <class To, class From>
TS_INLINE Vec<To> convert(Vec<From> v) {
  return __builtin_convertvector(v, Vec<To>);
}

template <class To, class From>
TS_INLINE Vec<To> reinterpret(Vec<From> v) {
  return __builtin_bit_cast(Vec<To>, v);
}

template <class T, int... Lane>
TS_INLINE Vec<T> numbered(Sequence<int, Lane...> /*lanes*/) {
  return Vec<T>{T(Lane)...};
}

/// 0, 1, 2, ...
template <class T = i64>
TS_INLINE Vec<T> lane_numbers() {
  return numbered<T>(LaneSequence{});
}

/// The result of comparing vectors of any type, as a Mask.
template <class Comparison>
TS_INLINE Mask as_mask(Comparison holds) {
  return __builtin_convertvector(holds, Mask);
}

template <class T>
TS_INLINE Vec<T> select(Mask condition, Vec<T> chosen, Vec<T> otherwise) {
  return convert<Bits<T>>(condition) != 0 ? chosen : otherwise;
}

TS_INLINE bool any(Mask mask) { return __builtin_reduce_or(mask) != 0; }
TS_INLINE bool all(Mask mask) { return __builtin_reduce_and(mask) != 0; }

// --- Which lanes are at work ---

struct AllLanes {
  static constexpr bool kAll = true;
  static constexpr int kFirst = kLanes;  ///< If it is not 0, just the first this many are at work.
  TS_INLINE static Mask mask() { return -1; }
};

/// The tail of a loop of known length.
template <int Count>
struct FirstLanes {
  static constexpr bool kAll = false;
  static constexpr int kFirst = Count;
  TS_INLINE static Mask mask() { return lane_numbers<i32>() < Count; }
};

/// The lanes of any other tail, or those that pass a guard. The others touch no memory.
struct SomeLanes {
  static constexpr bool kAll = false;
  static constexpr int kFirst = 0;
  TS_INLINE Mask mask() const { return active; }

  Mask active;
};

TS_INLINE SomeLanes first_lanes(i64 count) { return {lane_numbers<i32>() < i32(count)}; }

/// A mask of the lanes from `begin` up to `end`. Most vectors lie wholly inside a part of a concat,
/// or wholly outside, and then a scalar test spares them the mask.
struct Span {
  i64 begin;
  i64 end;

  /// Of the first `count` lanes.
  TS_INLINE bool has_all(int count = kLanes) const { return begin <= 0 && end >= count; }
  TS_INLINE bool has_none(int count = kLanes) const { return end <= 0 || begin >= count; }

  TS_INLINE operator Mask() const {
    const auto clamped = [](i64 n) { return i32(n < 0 ? 0 : (n > kLanes ? kLanes : n)); };
    return (lane_numbers<i32>() >= clamped(begin)) & (lane_numbers<i32>() < clamped(end));
  }
};

TS_INLINE Span operator&(Span a, Span b) {
  return {index::max(a.begin, b.begin), index::min(a.end, b.end)};
}
TS_INLINE Mask operator&(Span a, Mask b) { return Mask(a) & b; }
TS_INLINE Mask operator&(Mask a, Span b) { return a & Mask(b); }

template <class T>
TS_INLINE Vec<T> select(Span span, Vec<T> chosen, Vec<T> otherwise) {
  if (span.has_none()) return otherwise;
  return span.has_all() ? chosen : select(Mask(span), chosen, otherwise);
}

/// The lanes n for which 0 <= first + n < extent.
TS_INLINE Span lanes_within(i64 first, i64 extent) { return {-first, extent - first}; }

/// All lanes if 0 <= position < extent, and otherwise none.
TS_INLINE Span all_within(i64 position, i64 extent) {
  return {0, 0 <= position && position < extent ? kLanes : 0};
}

/// For a part of a concat. Where none of them is active, the address may be far from any memory.
struct GuardedLanes : SomeLanes {};

template <class Lanes>
TS_INLINE GuardedLanes guarded(Lanes lanes, Mask guard) {
  return {{lanes.mask() & guard}};
}

template <class Lanes>
struct SpannedLanes : GuardedLanes {
  static constexpr int kCount = Lanes::kFirst != 0 ? Lanes::kFirst : kLanes;

  Lanes unguarded;
  Span span;
};

template <class Lanes>
TS_INLINE SpannedLanes<Lanes> guarded(Lanes lanes, Span guard) {
  return {guarded(lanes, Mask(guard)), lanes, guard};
}

}  // namespace ts
