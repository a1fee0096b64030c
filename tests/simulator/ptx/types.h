// PTX's types, and the C++ types that stand for them.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>

#include "device/numbers.h"

namespace simulator {

struct Type {
  std::string_view name;
  int bytes = 0;  ///< 0 for a predicate.

  bool is_signed() const { return name[0] == 's'; }
  bool is_integer() const { return name[0] == 's' || name[0] == 'u'; }
  bool is_half() const { return name.find("f16") != std::string_view::npos; }
  bool operator==(const Type&) const = default;
};

// clang-format off
template <class T> inline constexpr Type kType = {};
template <> inline constexpr Type kType<bool> = {"pred", 0};
template <> inline constexpr Type kType<u8> = {"u8", 1};
template <> inline constexpr Type kType<u16> = {"u16", 2};
template <> inline constexpr Type kType<u32> = {"u32", 4};
template <> inline constexpr Type kType<u64> = {"u64", 8};
template <> inline constexpr Type kType<i8> = {"s8", 1};
template <> inline constexpr Type kType<i16> = {"s16", 2};
template <> inline constexpr Type kType<i32> = {"s32", 4};
template <> inline constexpr Type kType<i64> = {"s64", 8};
template <> inline constexpr Type kType<F16> = {"f16", 2};
template <> inline constexpr Type kType<BF16> = {"bf16", 2};
template <> inline constexpr Type kType<f32> = {"f32", 4};
template <> inline constexpr Type kType<f64> = {"f64", 8};
// clang-format on

/// Untyped bits are taken as unsigned integers.
inline std::optional<Type> type_named(std::string_view name) {
  static constexpr std::array kAll = {
      kType<bool>, kType<u8>,        kType<u16>,        kType<u32>,     kType<u64>,  kType<i8>,
      kType<i16>,  kType<i32>,       kType<i64>,        kType<F16>,     kType<BF16>, kType<f32>,
      kType<f64>,  Type{"f16x2", 4}, Type{"bf16x2", 4}, Type{"tf32", 4}};
  for (const Type& type : kAll) {
    const bool is_bits =
        name[0] == 'b' && type.name[0] == 'u' && name.substr(1) == type.name.substr(1);
    if (type.name == name || is_bits) return type;
  }
  return std::nullopt;
}

}  // namespace simulator
