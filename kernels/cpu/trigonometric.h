// Vector code for f32: the trigonometric functions and their inverses.
#pragma once

#include "kernels/cpu/math.h"

namespace ts {

/// An angle as a whole number of quarter turns, and a rest within π/4 of zero. The turns are taken
/// off in f64, where enough bits of the rest survive.
struct ReducedAngle {
  Vec<i32> quarter_turns;  ///< Only the low bits count.
  Vec<f64> rest;
};

template <Single T>
TS_INLINE ReducedAngle reduce_angle(Vec<T> x) {
  const Vec<T> rounded = x * 0.636619772f + kRounder;
  const auto n = convert<f64>(rounded - kRounder);
  return {reinterpret<i32>(rounded),
          n * -6.077100506506192e-11 + (n * -0x1.921fb544p0 + convert<f64>(x))};
}

/// `near`, but the C library's result where the angle is so large that reducing it loses bits.
template <Single T, class Function>
TS_INLINE Vec<T> with_far_angles(Vec<T> x, Vec<T> near, Function from_library) {
  const Mask far = abs(x) > 65536.0f;
  return any(far) ? select(far, each_lane(x, x, from_library), near) : near;
}

/// sin(x + quarter_turns π/2)
template <Single T>
TS_INLINE Vec<T> shifted_sine(Vec<T> x, i32 quarter_turns) {
  const auto angle = reduce_angle(x);
  const Vec<T> r = convert<T>(angle.rest);
  const Vec<T> s = r * r;
  const Vec<T> sine = polynomial(s, -0.000195114582f, 0.00833213329f, -0.166666538f) * s * r + r;
  const Vec<T> cosine = polynomial(s, 2.44287858e-05f, -0.0013887278f, 0.0416666456f, -0.5f, 1.0f);
  const auto quadrant = angle.quarter_turns + quarter_turns;
  const Vec<T> magnitude = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -magnitude : magnitude;
}

template <Single T>
TS_INLINE Vec<T> sin(Vec<T> x) {
  const Vec<T> near = x == 0 ? x : shifted_sine(x, 0);
  return with_far_angles(x, near, [](f64 v, f64) { return __builtin_sin(v); });
}

template <Single T>
TS_INLINE Vec<T> cos(Vec<T> x) {
  return with_far_angles(x, shifted_sine(x, 1), [](f64 v, f64) { return __builtin_cos(v); });
}

/// p / q is Lambert's continued fraction for the tangent, cut off after five terms.
template <Single T>
TS_INLINE Vec<T> tan(Vec<T> x) {
  const auto angle = reduce_angle(x);
  const auto s = angle.rest * angle.rest;
  const auto p = angle.rest * polynomial(s, 1.0, -105.0, 945.0);
  const auto q = polynomial(s, 15.0, -420.0, 945.0);
  const Mask is_odd = (angle.quarter_turns & 1) != 0;
  const Vec<T> near = x == 0 ? x : convert<T>(select(is_odd, -q, p) / select(is_odd, p, q));
  return with_far_angles(x, near, [](f64 v, f64) { return __builtin_tan(v); });
}

/// angle + count π/2, for a count from 0 to 2. It adds the part of π/2 that f32 cannot hold first.
template <Single T>
TS_INLINE Vec<T> add_quarter_turns(Vec<T> angle, Vec<T> count) {
  return count * 1.57079637f + (count * -4.37113901e-08f + angle);
}

/// The angle is found in the first octant, and then mirrored into its own.
template <Single T>
TS_INLINE Vec<T> atan2(Vec<T> y, Vec<T> x) {
  const auto is_steep = abs(y) > abs(x);
  const auto is_left = reinterpret<i32>(x) < 0;
  const Vec<T> t = abs((is_steep ? x : y) / (is_steep ? y : x));
  const Vec<T> s = t * t;
  const Vec<T> tail =
      polynomial(s, -0.00179040583f, 0.0108996965f, -0.0311489366f, 0.0579272285f, -0.0840158165f,
                 0.109515063f, -0.142641023f, 0.19998534f, -0.333332986f);
  const Vec<T> diagonal = y == 0 ? splat(0.0f) : splat(0.785398185f);  // There t may be NaN.
  const Vec<T> angle = abs(y) == abs(x) ? diagonal : tail * s * t + t;
  const Vec<T> turns = is_steep ? splat(1.0f) : (is_left ? splat(2.0f) : splat(0.0f));
  return copysign(add_quarter_turns(is_steep != is_left ? -angle : angle, turns), y);
}

template <Single T>
TS_INLINE Vec<T> atan(Vec<T> x) {
  return atan2(x, splat<T>(1));
}

/// asin(a) for a up to 1/2. Above that it gives acos(a), which is 2 asin(sqrt((1 - a) / 2)).
template <Single T>
TS_INLINE Vec<T> asin_or_acos(Vec<T> a) {
  const Vec<T> s = a > 0.5f ? 0.5f - 0.5f * a : a * a;
  const Vec<T> t = a > 0.5f ? 2.0f * sqrt(s) : a;
  return polynomial(s, 0.0421583056f, 0.0241847783f, 0.0454691499f, 0.0749530941f, 0.166667521f) *
             s * t +
         t;
}

template <Single T>
TS_INLINE Vec<T> asin(Vec<T> x) {
  const Vec<T> angle = asin_or_acos(abs(x));
  return copysign(abs(x) > 0.5f ? add_quarter_turns(-angle, splat<T>(1)) : angle, x);
}

template <Single T>
TS_INLINE Vec<T> acos(Vec<T> x) {
  const Vec<T> angle = copysign(asin_or_acos(abs(x)), x);
  const Vec<T> turns = x > 0.5f ? splat(0.0f) : (x < -0.5f ? splat(2.0f) : splat(1.0f));
  return add_quarter_turns(abs(x) > 0.5f ? angle : -angle, turns);
}

}  // namespace ts
