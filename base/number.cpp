#include "base/number.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace tilestitch {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::size_t size;
  Category category;
};

constexpr std::array<DTypeInfo, 10> kDTypes{{
    {"bool", 1, Category::boolean},
    {"u8", 1, Category::integer},
    {"i8", 1, Category::integer},
    {"i16", 2, Category::integer},
    {"i32", 4, Category::integer},
    {"i64", 8, Category::integer},
    {"f16", 2, Category::floating},
    {"bf16", 2, Category::floating},
    {"f32", 4, Category::floating},
    {"f64", 8, Category::floating},
}};

const DTypeInfo& info(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A 16-bit float: a sign, an exponent, and this many bits of fraction.
class HalfFormat {
 public:
  explicit HalfFormat(DType dtype)
      : fraction_bits_(dtype == DType::f16 ? 10 : 7), bias_((1 << (14 - fraction_bits_)) - 1) {}

  std::uint16_t encode(float value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7FFF;
    if (std::isinf(value)) return static_cast<std::uint16_t>(sign | infinity_bits());
    const int exponent = value == 0 ? 1 - bias_ : std::max(std::ilogb(value), 1 - bias_);
    const double steps = std::ldexp(std::fabs(double{value}), fraction_bits_ - exponent);
    // The leading bit of a normal number, and a carry out of rounding, land in the exponent.
    const int bits =
        ((exponent + bias_ - 1) << fraction_bits_) + static_cast<int>(std::rint(steps));
    return static_cast<std::uint16_t>(sign | std::min(bits, infinity_bits()));
  }

  double decode(std::uint16_t bits) const {
    const int magnitude = bits & 0x7FFF;
    if (magnitude > infinity_bits()) return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(magnitude >> fraction_bits_, 1);
    const int steps = magnitude - ((exponent - 1) << fraction_bits_);
    const double value = magnitude == infinity_bits()
                             ? kInfinity
                             : std::ldexp(steps, exponent - bias_ - fraction_bits_);
    return (bits & 0x8000) != 0 ? -value : value;
  }

 private:
  int infinity_bits() const { return (2 * bias_ + 1) << fraction_bits_; }

  int fraction_bits_;
  int bias_;
};

std::int64_t as_int64(Number number) {
  if (const auto* integer = std::get_if<std::int64_t>(&number)) return *integer;
  const double value = std::get<double>(number);
  return std::fabs(value) < 0x1p63 ? static_cast<std::int64_t>(value)
                                   : std::numeric_limits<std::int64_t>::min();
}

std::int64_t as_int32(Number number) {
  const bool overflows =
      std::holds_alternative<double>(number) && !(std::fabs(as_double(number)) < 0x1p31);
  return overflows ? std::numeric_limits<std::int32_t>::min() : as_int64(number);
}

float as_float(Number number) {
  return std::visit([](auto value) { return static_cast<float>(value); }, number);
}

template <class T>
T get(const void* data, std::int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const T*>(data) + offset, sizeof value);
  return value;
}

template <class T, class From>
void put(void* data, std::int64_t offset, From from) {
  const auto value = static_cast<T>(from);
  std::memcpy(static_cast<T*>(data) + offset, &value, sizeof value);
}

}  // namespace

std::string to_string(DType dtype) { return std::string(info(dtype).name); }
std::size_t size_of(DType dtype) { return info(dtype).size; }
Category category_of(DType dtype) { return info(dtype).category; }

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::u8 && high == DType::i8) return DType::i16;
  if (low == DType::f16 && high == DType::bf16) return DType::f32;
  return high;
}

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypes.begin());
}

double as_double(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

Number convert(Number number, DType to) {
  std::int64_t element = 0;
  write_element(&element, to, 0, number);
  return read_element(&element, to, 0);
}

Number highest(DType dtype) {
  if (is_float(dtype)) return kInfinity;
  if (dtype == DType::boolean) return std::int64_t{1};
  if (dtype == DType::u8) return std::int64_t{255};
  return std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(dtype));
}

Number lowest(DType dtype) {
  if (is_float(dtype)) return -kInfinity;
  if (dtype == DType::boolean || dtype == DType::u8) return std::int64_t{0};
  return -std::get<std::int64_t>(highest(dtype)) - 1;
}

Number read_element(const void* data, DType dtype, std::int64_t offset) {
  switch (dtype) {
    case DType::boolean: return std::int64_t{get<std::uint8_t>(data, offset) != 0 ? 1 : 0};
    case DType::u8: return std::int64_t{get<std::uint8_t>(data, offset)};
    case DType::i8: return std::int64_t{get<std::int8_t>(data, offset)};
    case DType::i16: return std::int64_t{get<std::int16_t>(data, offset)};
    case DType::i32: return std::int64_t{get<std::int32_t>(data, offset)};
    case DType::i64: return get<std::int64_t>(data, offset);
    case DType::f16:
    case DType::bf16: return HalfFormat(dtype).decode(get<std::uint16_t>(data, offset));
    case DType::f32: return double{get<float>(data, offset)};
    case DType::f64: break;
  }
  return get<double>(data, offset);
}

void write_element(void* data, DType dtype, std::int64_t offset, Number number) {
  switch (dtype) {
    case DType::boolean: put<std::uint8_t>(data, offset, as_double(number) != 0); break;
    case DType::u8:
    case DType::i8: put<std::uint8_t>(data, offset, as_int64(number)); break;
    case DType::i16: put<std::int16_t>(data, offset, as_int64(number)); break;
    case DType::i32: put<std::int32_t>(data, offset, as_int32(number)); break;
    case DType::i64: put<std::int64_t>(data, offset, as_int64(number)); break;
    case DType::f16:
    case DType::bf16:
      put<std::uint16_t>(data, offset, HalfFormat(dtype).encode(as_float(number)));
      break;
    case DType::f32: put<float>(data, offset, as_float(number)); break;
    case DType::f64: put<double>(data, offset, as_double(number)); break;
  }
}

}  // namespace tilestitch
