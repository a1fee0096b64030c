// Transcendental functions. The common ones have vector code for f32, built on minimax fits;
// docs/numerics.md states their error bounds, and a test holds them to it. The others, and all of
// f64, call the C library for each lane.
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

/// Horner's rule, with the highest coefficient first.
template <class... Rest>
TS_INLINE Vec<f32> polynomial(Vec<f32> x, f32 highest, Rest... rest) {
  Vec<f32> sum = highest;
  ((sum = sum * x + rest), ...);
  return sum;
}

/// Adding this to a small float rounds it to an integer, which then fills the sum's low bits.
constexpr f32 kRounder = 0x1.8p23f;
/// The high part has so few bits that a multiple of it by an exponent is exact.
constexpr f32 kLn2High = 0x1.63p-1f;
constexpr f32 kLn2Low = -2.12194440e-4f;

TS_INLINE Vec<f32> exp_near_zero(Vec<f32> x) {
  return polynomial(x, 0.00138145592f, 0.0083687352f, 0.041668389f, 0.166665211f, 0.49999994f, 1.0f,
                    1.0f);
}

/// exp(x) = 2^n exp(r), where r = x - n ln 2 is within ln 2 / 2 of zero.
TS_INLINE Vec<f32> exp(Vec<f32> x) {
  const Mask nonzero = ~as_mask(x < -104.0f);
  x = splat(89.0f) < x ? splat(89.0f) : x;
  const Vec<f32> rounded = x * 1.44269504f + kRounder;
  const Vec<f32> n = rounded - kRounder;
  const Vec<f32> r = n * -kLn2Low + (n * -kLn2High + x);
  const Vec<f32> near_one = exp_near_zero(r);
#if TS_NATIVE_LANES == 16
  constexpr int kCurrentRounding = 4;
  Pieces<f32> result{near_one};
  const Pieces<f32> powers{n};
  const Pieces<i32> masks{nonzero};
#pragma unroll
  for (int i = 0; i < masks.kCount; ++i) {
    result.at[i] =
        __builtin_ia32_scalefps512_mask(result.at[i], powers.at[i], Native<f32>{},
                                        __builtin_ia32_cvtd2mask512(masks.at[i]), kCurrentRounding);
  }
  return result.whole;
#else
  // Two factors reach the subnormal numbers and infinity, where one exponent field cannot.
  const Vec<i32> power = (reinterpret<i32>(rounded) - reinterpret<i32>(splat(kRounder))) & nonzero;
  const Vec<f32> first = reinterpret<f32>(((power >> 1) + 127) << 23);
  const Vec<f32> second = reinterpret<f32>((power - (power >> 1) + 127) << 23);
  return select(nonzero, near_one * first * second, splat(0.0f));
#endif
}

/// exp(x) for x <= 0, where the result is added to 1 and so may be 0 in place of a subnormal
/// number.
TS_INLINE Vec<f32> exp_of_negative(Vec<f32> x) {
  constexpr f32 kBiased = kRounder + 127;
  x = splat(-88.0f) > x ? splat(-88.0f) : x;
  const Vec<f32> rounded = x * 1.44269504f + kBiased;
  const Vec<f32> r = (rounded - kBiased) * -0.693147182f + x;
  return exp_near_zero(r) * reinterpret<f32>(reinterpret<i32>(rounded) << 23);
}

TS_INLINE Vec<f64> exp_of_negative(Vec<f64> x) { return exp(x); }

/// log(x) = n ln 2 + log(1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2).
TS_INLINE Vec<f32> log(Vec<f32> x) {
  constexpr i32 kRootHalf = 0x3F3504F3;
  const Mask subnormal = as_mask(x < 0x1p-126f);
  const Vec<i32> bits = reinterpret<i32>(select(subnormal, x * 0x1p24f, x)) - kRootHalf;
  const Vec<f32> n = convert<f32>((bits >> 23) - (subnormal & 24));
  const Vec<f32> f = reinterpret<f32>((bits & 0x7FFFFF) + kRootHalf) - 1.0f;
  const Vec<f32> tail = polynomial(f, -0.0763449669f, 0.127615765f, -0.131601825f, 0.142017573f,
                                   -0.166233569f, 0.200012267f, -0.250008196f, 0.333333313f, -0.5f);
  const Vec<f32> finite = n * kLn2High + (f + (f * f * tail + n * kLn2Low));
  const Vec<f32> edge = x == 0 ? splat(-infinity()) : (x < 0 ? splat(not_a_number()) : x);
  return (x > 0) & (x < infinity()) ? finite : edge;
}

/// An odd function that is x p(x²) / q(x²) up to `limit`, and rounds to ±1 from there on.
TS_INLINE Vec<f32> saturating(Vec<f32> x, f32 limit, Vec<f32> p, Vec<f32> q) {
  const Vec<f32> magnitude = abs(x) * p / q;
  return copysign((abs(x) > limit) | (magnitude > 1.0f) ? splat(1.0f) : magnitude, x);
}

TS_INLINE Vec<f32> tanh(Vec<f32> x) {
  const Vec<f32> s = x * x;
  return saturating(
      x, 9.02f, polynomial(s, 1.33842954e-08f, 2.06358254e-05f, 0.00349745783f, 0.133826882f, 1.0f),
      polynomial(s, 7.79025129e-07f, 0.000328851776f, 0.0258843619f, 0.467160076f, 1.0f));
}

TS_INLINE Vec<f32> erf(Vec<f32> x) {
  const Vec<f32> s = x * x;
  return saturating(x, 3.92f,
                    polynomial(s, 2.05388437e-06f, 0.000284339359f, 0.00374284456f, 0.0526793264f,
                               0.189879656f, 1.12837923f),
                    polynomial(s, 3.8102291e-05f, 0.00115693314f, 0.0149240177f, 0.113891438f,
                               0.501609385f, 1.0f));
}

/// sin(x + quarter_turns π/2), for |x| up to kLargestAngle. Whole quarter turns are taken off in
/// f64, where enough bits of the remainder survive.
TS_INLINE Vec<f32> shifted_sine(Vec<f32> x, i32 quarter_turns) {
  const Vec<f32> rounded = x * 0.636619772f + kRounder;
  const Vec<f64> n = convert<f64>(rounded - kRounder);
  const Vec<f32> r =
      convert<f32>(n * -6.077100506506192e-11 + (n * -0x1.921fb544p0 + convert<f64>(x)));
  const Vec<f32> s = r * r;
  const Vec<f32> sine = polynomial(s, -0.000195114582f, 0.00833213329f, -0.166666538f) * s * r + r;
  const Vec<f32> cosine =
      polynomial(s, 2.44287858e-05f, -0.0013887278f, 0.0416666456f, -0.5f, 1.0f);
  const Vec<i32> quadrant = reinterpret<i32>(rounded) + quarter_turns;
  const Vec<f32> magnitude = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -magnitude : magnitude;
}

constexpr f32 kLargestAngle = 65536;

TS_INLINE Vec<f32> sin(Vec<f32> x) {
  const Vec<f32> near = x == 0 ? x : shifted_sine(x, 0);
  const Mask far = as_mask(abs(x) > kLargestAngle);
  return any(far) ? select(far, sin<f32>(x), near) : near;
}

TS_INLINE Vec<f32> cos(Vec<f32> x) {
  const Vec<f32> near = shifted_sine(x, 1);
  const Mask far = as_mask(abs(x) > kLargestAngle);
  return any(far) ? select(far, cos<f32>(x), near) : near;
}

}  // namespace ts
