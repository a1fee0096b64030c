// The functions of the C library, called for each lane. exponential.h and trigonometric.h overload
// most of them with vector code for f32. docs/numerics.md states its error bounds, and a test holds
// it to them.
#pragma once

#include "kernels/cpu/ops.h"

namespace ts {

template <class T, class Function>
__attribute__((noinline)) Vec<T> each_lane(Vec<T> a, Vec<T> b, Function function) {
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = T(function(a[lane], b[lane]));
  return a;
}

#define TS_FROM_LIBRARY(name)                                               \
  template <class T>                                                        \
  TS_INLINE Vec<T> name(Vec<T> x) {                                         \
    return each_lane(x, x, [](f64 v, f64) { return __builtin_##name(v); }); \
  }
// clang-format off
TS_FROM_LIBRARY(exp)   TS_FROM_LIBRARY(log)   TS_FROM_LIBRARY(tanh)  TS_FROM_LIBRARY(erf)
TS_FROM_LIBRARY(sin)   TS_FROM_LIBRARY(cos)   TS_FROM_LIBRARY(expm1) TS_FROM_LIBRARY(log1p)
TS_FROM_LIBRARY(log2)  TS_FROM_LIBRARY(log10) TS_FROM_LIBRARY(tan)   TS_FROM_LIBRARY(asin)
TS_FROM_LIBRARY(acos)  TS_FROM_LIBRARY(atan)  TS_FROM_LIBRARY(sinh)  TS_FROM_LIBRARY(cosh)
TS_FROM_LIBRARY(asinh) TS_FROM_LIBRARY(acosh) TS_FROM_LIBRARY(atanh) TS_FROM_LIBRARY(erfc)
TS_FROM_LIBRARY(lgamma)
#undef TS_FROM_LIBRARY

template <class T>
TS_INLINE Vec<T> atan2(Vec<T> a, Vec<T> b) {
  return each_lane(a, b, [](f64 y, f64 x) { return __builtin_atan2(y, x); });
}
// clang-format on

template <class T>
TS_INLINE Vec<T> rem(Vec<T> a, Vec<T> b) {
  return each_lane(a, b, [](f64 x, f64 y) { return __builtin_fmod(x, y); });
}

template <class T>
TS_INLINE Vec<T> pow(Vec<T> a, Vec<T> b) {
  if constexpr (kIsFloat<T>) {
    return each_lane(a, b, [](f64 x, f64 y) { return __builtin_pow(x, y); });
  } else {
    return each_lane(a, b, [](i64 base, i64 exponent) {
      u64 result = exponent < 0 && base != 1 && base != -1 ? 0 : 1;
      for (u64 square = base, bits = exponent; bits != 0; square *= square, bits >>= 1) {
        if ((bits & 1) != 0) result *= square;
      }
      return result;
    });
  }
}

/// Code for f32 alone is a template too, so that only the kernels that use it spend time on it.
template <class T>
concept Single = __is_same(T, f32);

/// Horner's rule, with the highest coefficient first. Ours are minimax fits.
template <class T, class... Rest>
TS_INLINE Vec<T> polynomial(Vec<T> x, T highest, Rest... rest) {
  Vec<T> sum = highest;
  ((sum = sum * x + rest), ...);
  return sum;
}

/// Adding this to a small float rounds it to an integer, which then fills the sum's low bits.
constexpr f32 kRounder = 0x1.8p23f;

/// While the quotient is under 2^28, f64 has enough bits to make every step exact.
template <Single T>
TS_INLINE Vec<T> rem(Vec<T> a, Vec<T> b) {
  if (any(abs(a) > abs(b) * 0x1p28f))
    return each_lane(a, b, [](f64 x, f64 y) { return __builtin_fmod(x, y); });
  const auto x = convert<f64>(a);
  const auto y = convert<f64>(b);
  return abs(a) < abs(b) ? a : copysign(convert<T>(x - trunc(x / y) * y), a);
}

}  // namespace ts
