// The elementwise operators, apart from those in math.h and those that are C++ operators.
#pragma once

#include "kernels/cpu/memory.h"

namespace ts {

// clang-format off
template <class V> TS_INLINE Mask eq(V a, V b) { return as_mask(a == b); }
template <class V> TS_INLINE Mask ne(V a, V b) { return as_mask(a != b); }
template <class V> TS_INLINE Mask lt(V a, V b) { return as_mask(a < b); }
template <class V> TS_INLINE Mask le(V a, V b) { return as_mask(a <= b); }
template <class V> TS_INLINE V bit_not(V x) { return ~x; }
template <class V> TS_INLINE V floor(V x) { return __builtin_elementwise_floor(x); }
template <class V> TS_INLINE V ceil(V x) { return __builtin_elementwise_ceil(x); }
template <class V> TS_INLINE V trunc(V x) { return __builtin_elementwise_trunc(x); }
template <class V> TS_INLINE V round(V x) { return __builtin_elementwise_roundeven(x); }
template <class V> TS_INLINE V sqrt(V x) { return __builtin_elementwise_sqrt(x); }
template <class V> TS_INLINE V abs(V x) { return __builtin_elementwise_abs(x); }
template <class V> TS_INLINE V copysign(V a, V b) { return __builtin_elementwise_copysign(a, b); }
TS_INLINE Vec<u8> abs(Vec<u8> x) { return x; }
TS_INLINE f32 infinity() { return __builtin_inff(); }
TS_INLINE f32 not_a_number() { return __builtin_nanf(""); }
// clang-format on

/// `chosen`, unless `a` is NaN. A comparison that holds gives all bits set, which is NaN too.
template <class T>
TS_INLINE Vec<T> unless_nan(Vec<T> a, Vec<T> chosen) {
  return reinterpret<T>(reinterpret<Bits<T>>(chosen) | convert<Bits<T>>(as_mask(a != a)));
}

// NaN on either side wins.
template <class T>
TS_INLINE Vec<T> max(Vec<T> a, Vec<T> b) {
  return unless_nan<T>(a, a > b ? a : b);
}

template <class T>
TS_INLINE Vec<T> min(Vec<T> a, Vec<T> b) {
  return unless_nan<T>(a, a < b ? a : b);
}

/// Out of range, a float becomes the lowest integer, where the bare conversion is undefined.
template <class To, class From>
TS_INLINE Vec<To> cast(Vec<From> x) {
#if TS_NATIVE_LANES
  if constexpr (__is_same(From, f32) && __is_same(To, i32)) return truncate(x);
#endif
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    using Whole = typename IntegerOf<sizeof(To) == 4 ? 4 : 8>::Type;
    constexpr auto kLimit = From(u64{1} << (8 * sizeof(Whole) - 1));
    return convert<To>(convert<Whole>(abs(x) < kLimit ? x : splat(-kLimit)));
  } else {
    return convert<To>(x);
  }
}

template <class T>
TS_INLINE Mask to_bool(Vec<T> x) {
  return as_mask(x != 0);
}

template <class To>
TS_INLINE Vec<To> from_bool(Mask x) {
  return select(x, splat<To>(1), splat<To>(0));
}

/// 16-bit floats are held as f32, and rounded after each operator.
template <class Half>
TS_INLINE Vec<f32> round_to(Vec<f32> x) {
  return Format<Half>::decode(Format<Half>::encode(x));
}

template <class T>
TS_INLINE Mask shifts_all_out(Vec<T> count) {
  return as_mask((count < 0) | (count >= T(8 * sizeof(T))));
}

template <class T>
TS_INLINE Vec<T> shift_left(Vec<T> x, Vec<T> count) {
  return select(shifts_all_out(count), splat<T>(0), x << (count & T(8 * sizeof(T) - 1)));
}

template <class T>
TS_INLINE Vec<T> shift_right(Vec<T> x, Vec<T> count) {
  const Vec<T> sign = x < 0 ? splat<T>(-1) : splat<T>(0);
  return select(shifts_all_out(count), sign, x >> (count & T(8 * sizeof(T) - 1)));
}

/// An integer that sorts as the float does, with NaN last and both zeros equal.
template <class T>
TS_INLINE Vec<i64> ordinal(Vec<T> x) {
  const Vec<f64> wide = convert<f64>(x);
  const Vec<i64> magnitude = reinterpret<i64>(abs(wide));
  return wide != wide ? splat<i64>(__LONG_LONG_MAX__) : (wide < 0 ? -magnitude : magnitude);
}

TS_INLINE Vec<i32> bits_of(Vec<f32> x) { return reinterpret<i32>(x); }
TS_INLINE Vec<i64> bits_of(Vec<f64> x) { return reinterpret<i64>(x); }
TS_INLINE Vec<f32> bits_of(Vec<i32> x) { return reinterpret<f32>(x); }
TS_INLINE Vec<f64> bits_of(Vec<i64> x) { return reinterpret<f64>(x); }

/// The low half of each number is its first word.
TS_INLINE Vec<i64> threefry(Vec<i64> key, Vec<i64> counter) {
  Vec<u32> low = convert<u32>(counter);
  Vec<u32> high = convert<u32>(counter >> 32);
  encipher(convert<u32>(key), convert<u32>(key >> 32), low, high);
  return convert<i64>(high) << 32 | convert<i64>(low);
}

/// A divisor that cannot trap: 0 and -1, which overflows the lowest integer, become 1.
template <class T, class Lanes>
TS_INLINE Vec<T> safe_divisor(Vec<T> b, Lanes lanes, Fault* fault) {
  if (any(lanes.mask() & as_mask(b == 0))) *fault = {Fault::kDivisionByZero, 0, 0};
  return (b == 0) | ((b < 0) & (b == T(-1))) ? splat<T>(1) : b;
}

template <class T, class Lanes>
TS_INLINE Vec<T> div(Vec<T> a, Vec<T> b, Lanes lanes, Fault* fault) {
  return (b < 0) & (b == T(-1)) ? -a : a / safe_divisor(b, lanes, fault);
}

template <class T, class Lanes>
TS_INLINE Vec<T> rem(Vec<T> a, Vec<T> b, Lanes lanes, Fault* fault) {
  return a % safe_divisor(b, lanes, fault);
}

TS_INLINE Mask in_range(Vec<i64> position, i64 extent) {
  return as_mask(reinterpret<u64>(position) < u64(extent));
}

/// Reports a bad index, and replaces it with 0.
template <bool Wrap, class Lanes>
TS_INLINE Vec<i64> lookup(Vec<i64> given, i64 extent, Lanes lanes, Fault* fault) {
  const Vec<i64> position = Wrap ? (given < 0 ? given + extent : given) : given;
  const Mask good = in_range(position, extent);
  if (const Mask bad = lanes.mask() & ~good; any(bad)) {
    int lane = 0;
    while (bad[lane] == 0) ++lane;
    *fault = {Fault::kBadIndex, given[lane], extent};
  }
  return select(good, position, splat<i64>(0));
}

/// The same for an index that all lanes share.
template <bool Wrap, class Lanes>
TS_INLINE i64 lookup(i64 given, i64 extent, Lanes lanes, Fault* fault) {
  const i64 position = Wrap && given < 0 ? given + extent : given;
  if (u64(position) < u64(extent)) [[likely]]
    return position;
  if (any(lanes.mask())) *fault = {Fault::kBadIndex, given, extent};
  return 0;
}

}  // namespace ts
