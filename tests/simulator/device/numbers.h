// The number formats of a GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace simulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using f32 = float;
using f64 = double;

struct F16 {
  u16 bits;
};
struct BF16 {
  u16 bits;
};

/// NaN in every float format, and far out of range as an index.
constexpr u64 kPoison = 0x7FFF7FFF7FFF7FFF;

inline void poison(std::byte* data, size_t size) {
  for (size_t i = 0; i < size; ++i) data[i] = std::byte(i % 2 == 0 ? 0xFF : 0x7F);
}

template <class T>
T widen(T x) {
  return x;
}

inline f32 widen(BF16 x) { return std::bit_cast<f32>(u32{x.bits} << 16); }

inline f32 widen(F16 x) {
  const u32 magnitude = x.bits & 0x7FFF;
  const u32 bias = magnitude >= 0x7C00 ? 224 : 112;
  const u32 subnormal = std::bit_cast<u32>(f32(i32(magnitude)) * 0x1p-24F);
  const u32 bits = magnitude < 0x400 ? subnormal : (magnitude << 13) + (bias << 23);
  return std::bit_cast<f32>(bits | u32(x.bits & 0x8000) << 16);
}

/// Rounds, in the current mode, to a format with so many fraction bits and such a least exponent.
inline f64 round_to_format(f64 x, u64 fraction_bits, i64 least_exponent) {
  const i64 exponent = std::max(std::bit_cast<i64>(x) >> 52 & 0x7FF, 1023 + least_exponent);
  const auto step = std::bit_cast<f64>((exponent - fraction_bits) << 52);
  return std::rint(x / step) * step;
}

template <class T>
T narrow(f64 x) {
  return T(x);
}

template <>
inline BF16 narrow(f64 x) {
  const u32 bits = std::bit_cast<u32>(f32(round_to_format(x, 7, -126))) >> 16;
  return {u16(x != x ? 0x7FFF : bits)};
}

template <>
inline F16 narrow(f64 x) {
  // Scaled to overflow where f32 does, which then gives what the rounding mode asks for.
  const auto scaled = f32(round_to_format(x, 10, -14) * 0x1p112);
  const u32 sign = std::bit_cast<u32>(scaled) >> 16 & 0x8000;
  const u32 magnitude = std::bit_cast<u32>(std::fabs(scaled) * 0x1p-112F * 0x1p-112F) >> 13;
  return {u16(x != x ? 0x7FFF : sign | std::min(magnitude, 0x7C00U))};
}

/// Tensor cores ignore the low bits of an f32.
inline f32 truncate_to_tf32(f32 x) { return std::bit_cast<f32>(std::bit_cast<u32>(x) & ~0x1FFFU); }

}  // namespace simulator
