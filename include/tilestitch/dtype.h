#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace tilestitch {
/// @addtogroup tensors
/// @{

/// The type of a tensor's elements.
enum class DType : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

/// The dtype's name: "bool", "u8", ... "f64".
std::string to_string(DType dtype);

/// Bytes per element.
std::size_t size_of(DType dtype);

/// The DType of a C++ type. The 16-bit floats have no C++ type.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::u8;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::f64;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T>, "no DType matches this type");
    if constexpr (sizeof(T) <= 2) return sizeof(T) == 1 ? DType::i8 : DType::i16;
    return sizeof(T) == 4 ? DType::i32 : DType::i64;
  }
}

/// @}
}  // namespace tilestitch
