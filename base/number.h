#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "tilestitch/dtype.h"

namespace tilestitch {

/// Ordered as in PyTorch's promotion rules.
enum class Category : std::uint8_t { boolean, integer, floating };

Category category_of(DType dtype);
inline bool is_float(DType dtype) { return category_of(dtype) == Category::floating; }
inline bool is_integer(DType dtype) { return category_of(dtype) == Category::integer; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
inline std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

/// The type that arithmetic on `dtype` is carried out in.
inline DType math_type(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

/// The smallest type that PyTorch uses for a result computed from both.
DType promote(DType a, DType b);

std::optional<DType> parse_dtype(std::string_view name);

/// One element of any type: floats as double, integers and bool as int64.
using Number = std::variant<std::int64_t, double>;

double as_double(Number number);

/// Floats round to nearest even, integers wrap, and float to integer truncates. A float that is
/// out of range, or NaN, becomes the lowest i32 or i64, as on x86; narrower types wrap from i64.
Number convert(Number number, DType to);

Number lowest(DType dtype);   ///< Minus infinity for floats.
Number highest(DType dtype);  ///< Infinity for floats.

Number read_element(const void* data, DType dtype, std::int64_t offset);
void write_element(void* data, DType dtype, std::int64_t offset, Number number);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace tilestitch
