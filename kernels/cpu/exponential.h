// Vector code for f32: exponentials, logarithms, and the functions that are made of them.
#pragma once

#include "kernels/cpu/math.h"

namespace ts {

/// The high part has so few bits that a multiple of it by an exponent is exact.
constexpr f32 kLn2High = 0x1.63p-1f;
constexpr f32 kLn2Low = -2.12194440e-4f;

/// Times `scale`, which is a power of 2.
template <Single T>
TS_INLINE Vec<T> exp_near_zero(Vec<T> x, f32 scale = 1) {
  return polynomial(x, 0.00138145592f * scale, 0.0083687352f * scale, 0.041668389f * scale,
                    0.166665211f * scale, 0.49999994f * scale, scale, scale);
}

/// x - n ln 2
template <Single T>
TS_INLINE Vec<T> less_doublings(Vec<T> x, Vec<T> n) {
  return n * -kLn2Low + (n * -kLn2High + x);
}

/// An exponent field that is shifted by 24 reaches the subnormal numbers. At the lowest x it is 0,
/// so that no subnormal number slows a product down.
constexpr f32 kBiasOfNegative = kRounder + 127 + 24;
constexpr f32 kLowestExponent = -104.6f;

/// exp(x) = 2^n exp(r), where r = x - n ln 2 is within ln 2 / 2 of zero.
template <Single T>
TS_INLINE Vec<T> exp(Vec<T> x) {
#if TS_NATIVE_LANES == 16
  constexpr int kCurrentRounding = 4;
  const Pieces<i32> masks{~as_mask(x < -104.0f)};
  x = splat(89.0f) < x ? splat(89.0f) : x;
  const Pieces<T> powers{(x * 1.44269504f + kRounder) - kRounder};
  Pieces<T> result{exp_near_zero(less_doublings(x, powers.whole))};
#pragma unroll
  for (int i = 0; i < masks.kCount; ++i) {
    result.at[i] =
        __builtin_ia32_scalefps512_mask(result.at[i], powers.at[i], Native<f32>{},
                                        __builtin_ia32_cvtd2mask512(masks.at[i]), kCurrentRounding);
  }
  return result.whole;
#else
  // One exponent field cannot reach both zero and infinity, so the sign decides how it is shifted.
  const auto is_negative = reinterpret<i32>(x) < 0;
  const Vec<T> biased = is_negative ? splat(kBiasOfNegative) : splat(kRounder + 127 - 1);
  const Vec<T> amends = is_negative ? splat(0x1p-24f) : splat(2.0f);
  x = splat(kLowestExponent) > x ? splat(kLowestExponent) : x;
  x = splat(89.0f) < x ? splat(89.0f) : x;
  const Vec<T> rounded = x * 1.44269504f + biased;
  return exp_near_zero(less_doublings(x, rounded - biased)) * amends *
         reinterpret<f32>(reinterpret<i32>(rounded) << 23);
#endif
}

/// The same for x <= 0.
template <Single T>
TS_INLINE Vec<T> exp_below_peak(Vec<T> x) {
  if constexpr (TS_NATIVE_LANES == 16) return exp(x);
  x = splat(kLowestExponent) > x ? splat(kLowestExponent) : x;
  const Vec<T> rounded = x * 1.44269504f + kBiasOfNegative;
  return exp_near_zero(less_doublings(x, rounded - kBiasOfNegative), 0x1p-24f) *
         reinterpret<f32>(reinterpret<i32>(rounded) << 23);
}

/// The same where the result is added to 1, which hides all that is tiny.
template <Single T>
TS_INLINE Vec<T> exp_beside_one(Vec<T> x) {
  if constexpr (TS_NATIVE_LANES == 16) return exp(x);
  constexpr f32 kBiased = kRounder + 127 - 1;
  x = splat(-80.0f) > x ? splat(-80.0f) : x;
  x = splat(89.0f) < x ? splat(89.0f) : x;
  const Vec<T> rounded = x * 1.44269504f + kBiased;
  return exp_near_zero(less_doublings(x, rounded - kBiased), 2.0f) *
         reinterpret<f32>(reinterpret<i32>(rounded) << 23);
}

/// exp(x) for x <= 0, where the result is added to 1 and so may be 0 in place of a subnormal
/// number.
template <Single T>
TS_INLINE Vec<T> exp_of_negative(Vec<T> x) {
  constexpr f32 kBiased = kRounder + 127;
  x = splat(-88.0f) > x ? splat(-88.0f) : x;
  const Vec<T> rounded = x * 1.44269504f + kBiased;
  const Vec<T> r = (rounded - kBiased) * -0.693147182f + x;
  return exp_near_zero(r) * reinterpret<f32>(reinterpret<i32>(rounded) << 23);
}

template <class T>
TS_INLINE Vec<T> exp_of_negative(Vec<T> x) {
  return exp(x);
}

/// (exp(x) - 1) / 4, which stays finite as long as sinh and cosh do. It is 2^(n - 2) expm1(r) +
/// (2^(n - 2) - 1/4), with the n and r of exp().
template <Single T>
TS_INLINE Vec<T> quarter_of_expm1(Vec<T> x) {
  constexpr f32 kBiased = kRounder + 127 - 2;
  x = splat(-18.0f) > x ? splat(-18.0f) : x;  // Here the result has rounded to -1/4.
  x = splat(89.5f) < x ? splat(89.5f) : x;    // And here twice the result has overflowed.
  const Vec<T> rounded = x * 1.44269504f + kBiased;
  const Vec<T> r = less_doublings(x, rounded - kBiased);
  const Vec<T> tail = polynomial(r, 0.00019763333f, 0.00139323273f, 0.00833354425f, 0.0416664928f,
                                 0.166666657f, 0.5f);
  const Vec<T> scale = reinterpret<T>(reinterpret<i32>(rounded) << 23);
  return (r * r * tail + r) * scale + (scale - 0.25f);
}

/// Below this, expm1, log1p and sinh round to their argument.
constexpr f32 kTiny = 0x1p-24f;

template <Single T>
TS_INLINE Vec<T> expm1(Vec<T> x) {
  return abs(x) < kTiny ? x : 4.0f * quarter_of_expm1(x);
}

/// With e = expm1(|x|), this is (e + e / (e + 1)) / 2, in which nothing cancels.
template <Single T>
TS_INLINE Vec<T> sinh(Vec<T> x) {
  const Vec<T> quarter = quarter_of_expm1(abs(x));
  const Vec<T> half = quarter + quarter;
  return abs(x) < kTiny ? x : copysign(half + quarter / (half + 0.5f), x);
}

template <Single T>
TS_INLINE Vec<T> cosh(Vec<T> x) {
  const Vec<T> half_of_exp = 2.0f * quarter_of_expm1(abs(x)) + 0.5f;
  return half_of_exp + 0.25f / half_of_exp;
}

/// A number as 2^n (1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2).
template <Single T>
struct LogArgument {
  Vec<T> n;
  Vec<T> f;

  /// log(1 + f) - f + addend
  TS_INLINE Vec<T> tail(Vec<T> addend = -0.0f) const {
    const Vec<T> p = polynomial(f, -0.0763449669f, 0.127615765f, -0.131601825f, 0.142017573f,
                                -0.166233569f, 0.200012267f, -0.250008196f, 0.333333313f, -0.5f);
    return f * f * p + addend;
  }
  TS_INLINE Vec<T> log() const { return n * kLn2High + (f + tail(n * kLn2Low)); }
};

constexpr i32 kRootHalfBits = 0x3F3504F3;

template <Single T>
TS_INLINE LogArgument<T> reduce_for_log(Vec<T> x) {
  const auto subnormal = x < 0x1p-126f;
  const auto bits = reinterpret<i32>(subnormal ? x * 0x1p24f : x) - kRootHalfBits;
  return {convert<T>((bits >> 23) - (subnormal & 24)),
          reinterpret<T>((bits & 0x7FFFFF) + kRootHalfBits) - 1.0f};
}

/// `finite` where x has a finite logarithm, and elsewhere the infinity or NaN that it has.
template <Single T>
TS_INLINE Vec<T> with_log_edges(Vec<T> x, Vec<T> finite) {
  const Vec<T> edge = x == 0 ? splat(-infinity()) : (x < 0 ? splat(not_a_number()) : x);
  return (x > 0) & (x < infinity()) ? finite : edge;
}

template <Single T>
TS_INLINE Vec<T> log(Vec<T> x) {
  return with_log_edges(x, reduce_for_log(x).log());
}

/// Powers of 2 give whole numbers, as their f is 0.
template <Single T>
TS_INLINE Vec<T> log2(Vec<T> x) {
  const auto it = reduce_for_log(x);
  const Vec<T> tail = it.tail();
  return with_log_edges(x, it.n + (it.f + ((it.f + tail) * 0.442695041f + tail)));
}

/// The small terms are summed first, so that powers of 10 give whole numbers. log10(2) and
/// log10(e) are each split into a high part of few bits, and the rest.
template <Single T>
TS_INLINE Vec<T> log10(Vec<T> x) {
  const auto it = reduce_for_log(x);
  const Vec<T> small = it.tail() * 0.434294482f + (it.f * -0.0657055181f + it.n * 4.60503898e-6f);
  return with_log_edges(x, it.n * 0x1.344p-2f + (it.f * 0.5f + small));
}

/// The rounded sum 1 + x gives only n. Then f = x / 2^n + (1 / 2^n - 1) keeps the low bits of x.
template <Single T>
TS_INLINE Vec<T> log1p(Vec<T> x) {
  const auto n = (reinterpret<i32>(x + 1.0f) - kRootHalfBits) >> 23;
  const Vec<T> four_over_power = reinterpret<T>((127 + 2 - n) << 23);  // 1 / 2^n may be subnormal.
  const Vec<T> f =
      reinterpret<T>(reinterpret<i32>(x) - (n << 23)) + (four_over_power * 0.25f - 1.0f);
  return abs(x) < kTiny ? x : with_log_edges(x + 1.0f, LogArgument<T>{convert<T>(n), f}.log());
}

/// log(1 + excess), where the sum tends to 2 x. From where that is all of it, `excess` may
/// overflow.
template <Single T>
TS_INLINE Vec<T> inverse_hyperbolic(Vec<T> x, Vec<T> excess) {
  const auto is_huge = x > 0x1p60f;
  return log1p(is_huge ? x : excess) + (is_huge ? splat(0.693147182f) : splat(0.0f));
}

template <Single T>
TS_INLINE Vec<T> asinh(Vec<T> x) {
  const Vec<T> square = x * x;
  return copysign(inverse_hyperbolic(abs(x), abs(x) + square / (sqrt(square + 1.0f) + 1.0f)), x);
}

template <Single T>
TS_INLINE Vec<T> acosh(Vec<T> x) {
  const Vec<T> t = x - 1.0f;
  return t < 0 ? splat(not_a_number()) : inverse_hyperbolic(x, t + sqrt(t * t + (t + t)));
}

/// log1p(2 a / (1 - a)) / 2. The quotient is split so that most of it is exact where a is small.
template <Single T>
TS_INLINE Vec<T> atanh(Vec<T> x) {
  const Vec<T> a = abs(x);
  const Vec<T> result = 0.5f * log1p(2.0f * (a + a * a / (1.0f - a)));
  return a > 1.0f ? splat(not_a_number()) : copysign(result, x);
}

/// 2^(y log2 x) for x >= 0. The exponent magnifies the logarithm's error, so both are in f64. That
/// leaves so little error that a power which f32 can hold, such as 10^3, is exact.
template <Single T>
TS_INLINE Vec<T> positive_power(Vec<T> x, Vec<T> y) {
  constexpr f64 kBiased = 0x1.8p52 + 1023;
  const auto it = reduce_for_log(x);
  const auto f = convert<f64>(it.f);
  const auto s = f / (f + 2.0);  // log(1 + f) = 2 atanh(s)
  const auto series = polynomial(s * s, 0.34072992512249, 0.41167272823515, 0.57708358482327,
                                 0.96179667334245, 2.8853900817901);
  auto t = convert<f64>(y) * (s * series + convert<f64>(with_log_edges(x, it.n)));
  t = splat(-160.0) > t ? splat(-160.0) : t;  // Beyond these, the result is 0 or infinity.
  t = splat(160.0) < t ? splat(160.0) : t;
  const auto rounded = t + kBiased;
  const auto near_one = polynomial(t - (rounded - kBiased), 1.5196154118929e-05,
                                   0.00015466756514145, 0.0013333935066672, 0.0096180381313216,
                                   0.055504103659765, 0.24022651066567, 0.69314718070454, 1.0);
  return convert<T>(near_one * reinterpret<f64>(reinterpret<i64>(rounded) << 52));
}

template <Single T>
TS_INLINE Vec<T> pow(Vec<T> x, Vec<T> y) {
  const Vec<T> magnitude = (y == 0) | (abs(x) == 1.0f) ? splat(1.0f) : positive_power(abs(x), y);
  // From 2^24 on, every f32 is an even number.
  const auto whole = convert<i32>(abs(y) < 0x1p24f ? y : splat(0.0f));
  const auto is_whole = (convert<T>(whole) == y) | (abs(y) >= 0x1p24f);
  const auto is_complex = (x < 0) & (x > -infinity()) & ~is_whole;
  return is_complex ? splat(not_a_number())
                    : ((is_whole & whole & 1) != 0 ? copysign(magnitude, x) : magnitude);
}

/// An odd function that is x p(x²) / q(x²) up to `limit`, and rounds to ±1 from there on.
template <Single T>
TS_INLINE Vec<T> saturating(Vec<T> x, f32 limit, Vec<T> p, Vec<T> q) {
  const Vec<T> magnitude = abs(x) * p / q;
  return copysign((abs(x) > limit) | (magnitude > 1.0f) ? splat(1.0f) : magnitude, x);
}

template <Single T>
TS_INLINE Vec<T> tanh(Vec<T> x) {
  const Vec<T> s = x * x;
  return saturating(
      x, 9.02f, polynomial(s, 1.33842954e-08f, 2.06358254e-05f, 0.00349745783f, 0.133826882f, 1.0f),
      polynomial(s, 7.79025129e-07f, 0.000328851776f, 0.0258843619f, 0.467160076f, 1.0f));
}

template <Single T>
TS_INLINE Vec<T> erf(Vec<T> x) {
  const Vec<T> s = x * x;
  return saturating(x, 3.92f,
                    polynomial(s, 2.05388437e-06f, 0.000284339359f, 0.00374284456f, 0.0526793264f,
                               0.189879656f, 1.12837923f),
                    polynomial(s, 3.8102291e-05f, 0.00115693314f, 0.0149240177f, 0.113891438f,
                               0.501609385f, 1.0f));
}

}  // namespace ts
