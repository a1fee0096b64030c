// The elementwise operators, for one element. Those that are missing here are NVRTC's own.
#pragma once

#include "kernels/common.h"

namespace ts {

/// As narrow as the kernel's addresses allow.
using Index = TS_INDEX;

template <class T>
using Vec = T;
using Mask = bool;

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;
template <class T>
constexpr bool kIsFloat = kIsSame<T, f32> || kIsSame<T, f64>;

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Either = typename Choice<First, A, B>::Type;

/// Integers are computed without a sign, where they wrap.
template <class T>
using Wrapping = Either<kIsFloat<T>, T, Either<sizeof(T) == 8, u64, u32>>;

template <class To, class From>
TS_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

// clang-format off
TS_INLINE f32 infinity() { return same_bits<f32>(0x7F800000); }
TS_INLINE f32 not_a_number() { return same_bits<f32>(0x7FC00000); }
template <class T> TS_INLINE T splat(T x) { return x; }
template <class T> TS_INLINE T select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> TS_INLINE bool eq(T a, T b) { return a == b; }
template <class T> TS_INLINE bool ne(T a, T b) { return a != b; }
template <class T> TS_INLINE bool lt(T a, T b) { return a < b; }
template <class T> TS_INLINE bool le(T a, T b) { return a <= b; }
template <class T> TS_INLINE T neg(T x) { return T(-Wrapping<T>(x)); }
template <class T> TS_INLINE T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> TS_INLINE T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> TS_INLINE T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> TS_INLINE T div(T a, T b) { return a / b; }
template <class T> TS_INLINE T rem(T a, T b) { return ::fmod(a, b); }
template <class T> TS_INLINE T max(T a, T b) { return a != a || a > b ? a : b; }
template <class T> TS_INLINE T min(T a, T b) { return a != a || a < b ? a : b; }
template <class T> TS_INLINE T round(T x) { return ::rint(x); }
template <class T> TS_INLINE T abs(T x) { return i64{x} < 0 ? neg(x) : x; }
TS_INLINE f32 abs(f32 x) { return ::fabsf(x); }
TS_INLINE f64 abs(f64 x) { return ::fabs(x); }
template <class T> TS_INLINE T bit_and(T a, T b) { return T(a & b); }
template <class T> TS_INLINE T bit_or(T a, T b) { return T(a | b); }
template <class T> TS_INLINE T bit_xor(T a, T b) { return T(a ^ b); }
template <class T> TS_INLINE T bit_not(T x) { return T(~x); }
TS_INLINE bool bit_not(bool x) { return !x; }
template <class T> TS_INLINE bool to_bool(T x) { return x != 0; }
template <class To> TS_INLINE To from_bool(bool x) { return To(x ? 1 : 0); }
TS_INLINE bool in_range(Index position, Index extent) { return 0 <= position && position < extent; }
// clang-format on

/// An element as kernels compute with it.
template <class T>
TS_INLINE T widen(T x) {
  return x;
}

TS_INLINE f32 widen(bf16 x) { return same_bits<f32>(u32{x.bits} << 16); }

TS_INLINE f32 widen(f16 x) {
  f32 wide = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

/// A value as it lies in memory.
template <class T, class Value>
TS_INLINE T narrow(Value x) {
  T stored{};
  if constexpr (kIsSame<T, bf16>) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  } else if constexpr (kIsSame<T, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  } else {
    stored = x;
  }
  return stored;
}

template <class Half>
TS_INLINE f32 round_to(f32 x) {
  return widen(narrow<Half>(x));
}

/// Out of range, a float becomes the lowest integer, as on the CPU.
template <class To, class From>
TS_INLINE To cast(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    using Whole = Either<sizeof(To) == 4, i32, i64>;
    constexpr auto kLimit = From(u64{1} << (8 * sizeof(Whole) - 1));
    return To(Whole(abs(x) < kLimit ? x : -kLimit));
  } else {
    return To(x);
  }
}

template <class T>
TS_INLINE T shift_left(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0);
}

template <class T>
TS_INLINE T shift_right(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(x >> count) : T(i64{x} >> 63);
}

template <class T>
TS_INLINE T pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return ::pow(base, exponent);
  } else {
    T result = i64{exponent} < 0 && base != 1 && i64{base} != -1 ? 0 : 1;
    for (auto bits = u64(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
      if ((bits & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}

/// An integer that sorts as the float does, with NaN last and both zeros equal.
TS_INLINE i64 ordinal(f64 x) {
  const auto magnitude = same_bits<i64>(abs(x));
  return x != x ? i64(~u64{0} >> 1) : (x < 0 ? -magnitude : magnitude);
}

TS_INLINE i32 bits_of(f32 x) { return same_bits<i32>(x); }
TS_INLINE i64 bits_of(f64 x) { return same_bits<i64>(x); }
TS_INLINE f32 bits_of(i32 x) { return same_bits<f32>(x); }
TS_INLINE f64 bits_of(i64 x) { return same_bits<f64>(x); }

TS_INLINE i64 threefry(i64 key, i64 counter) {
  auto low = u32(counter);
  auto high = u32(counter >> 32);
  encipher(u32(key), u32(key >> 32), low, high);
  return i64(u64{high} << 32 | low);
}

/// Keeps the first fault of a run of launches. runtime/cuda/module.h has the other side of this.
struct Faults {
  Fault* record;  ///< Null if nobody will look.
  i64 launch;

  /// The same for all threads, whatever their own launch reports meanwhile.
  TS_INLINE bool follows_a_fault() const {
    if (record == nullptr) return false;
    const i64 noted = *static_cast<volatile i64*>(&record->kind);
    return noted != 0 && noted >> 8 < launch;
  }

  TS_INLINE void report(i64 kind, i64 index, i64 extent) const {
    if (record == nullptr) return;
    if (atomicCAS(reinterpret_cast<u64*>(&record->kind), 0, launch << 8 | kind) != 0) return;
    record->index = index;
    record->extent = extent;
  }
};

/// A divisor that is safe: 0 and -1, which overflows the lowest integer, become 1.
template <class T>
TS_INLINE T safe_divisor(T b, bool is_active, Faults fault) {
  if (is_active && b == 0) fault.report(Fault::kDivisionByZero, 0, 0);
  return b == 0 || i64{b} == -1 ? T(1) : b;
}

template <class T>
TS_INLINE T div(T a, T b, bool is_active, Faults fault) {
  return i64{b} == -1 ? neg(a) : T(a / safe_divisor(b, is_active, fault));
}

template <class T>
TS_INLINE T rem(T a, T b, bool is_active, Faults fault) {
  return T(a % safe_divisor(b, is_active, fault));
}

/// Reports a bad index, and replaces it with 0.
template <bool Wrap>
TS_INLINE Index lookup(i64 given, i64 extent, bool is_active, Faults fault) {
  const i64 position = Wrap && given < 0 ? given + extent : given;
  if (u64(position) < u64(extent)) return Index(position);
  if (is_active) fault.report(Fault::kBadIndex, given, extent);
  return 0;
}

}  // namespace ts
