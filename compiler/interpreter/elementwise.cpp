#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "compiler/interpreter/interpreter.h"

namespace tilestitch::ir {
namespace {

/// Computing in double and rounding once gives the correctly rounded result of a narrower type.
double on_floats(Op op, double a, double b) {
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return std::fabs(a);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::trunc: return std::trunc(a);
    case Op::round: return std::rint(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::expm1: return std::expm1(a);
    case Op::log1p: return std::log1p(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erfc: return std::erfc(a);
    case Op::lgamma: return std::lgamma(a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::rem: return std::fmod(a, b);
    case Op::pow: return std::pow(a, b);
    case Op::atan2: return std::atan2(a, b);
    case Op::copysign: return std::copysign(a, b);
    case Op::max: return a > b || std::isnan(a) ? a : b;
    case Op::min: return a < b || std::isnan(a) ? a : b;
    default: internal_error(to_string(op) + " has no rule for floats");
  }
}

std::uint64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result *= square;
    square *= square;
  }
  return result;
}

/// Threefry-2x32 with 20 rounds. The low half of each number is its first word.
std::uint64_t threefry(std::uint64_t key, std::uint64_t counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  const auto first = static_cast<std::uint32_t>(key);
  const auto second = static_cast<std::uint32_t>(key >> 32);
  const std::array schedule{first, second, first ^ second ^ 0x1BD11BDAU};
  std::uint32_t low = static_cast<std::uint32_t>(counter) + first;
  std::uint32_t high = static_cast<std::uint32_t>(counter >> 32) + second;
  for (std::uint32_t round = 1; round <= 20; ++round) {
    low += high;
    high = std::rotl(high, kRotations.at((round - 1) % 8)) ^ low;
    if (round % 4 != 0) continue;
    low += schedule.at(round / 4 % 3);
    high += schedule.at((round / 4 + 1) % 3) + round / 4;
  }
  return std::uint64_t{high} << 32 | low;
}

std::int64_t ordinal(double x) {
  if (std::isnan(x)) return std::numeric_limits<std::int64_t>::max();
  const auto magnitude = std::bit_cast<std::int64_t>(std::fabs(x));
  return x < 0 ? -magnitude : magnitude;
}

/// Unsigned arithmetic wraps, as tensors' integers do.
std::uint64_t on_integers(Op op, std::int64_t a, std::int64_t b, DType dtype) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool shifts_all_out = y >= 8 * size_of(dtype);
  if (b == 0 && (op == Op::div || op == Op::rem)) fail("integer division by zero");
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return a < 0 ? -x : x;
    case Op::bit_not: return dtype == DType::boolean ? x ^ 1 : ~x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return b == -1 ? -x : a / b;
    case Op::rem: return b == -1 ? 0 : a % b;
    case Op::pow: return integer_power(a, b);
    case Op::max: return a > b ? x : y;
    case Op::min: return a < b ? x : y;
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::shift_left: return shifts_all_out ? 0 : x << y;
    case Op::shift_right: return a >> (shifts_all_out ? 63 : b);
    case Op::threefry: return threefry(x, y);
    default: internal_error(to_string(op) + " has no rule for integers");
  }
}

bool holds(Op comparison, const Number& a, const Number& b) {
  if (comparison == Op::eq) return a == b;
  if (comparison == Op::ne) return a != b;
  return comparison == Op::lt ? a < b : a <= b;
}

Number same_bits(Number x, DType dtype) {
  if (dtype == DType::i64) return std::bit_cast<std::int64_t>(as_double(x));
  if (dtype == DType::i32)
    return std::int64_t{std::bit_cast<std::int32_t>(static_cast<float>(as_double(x)))};
  const auto bits = std::get<std::int64_t>(x);
  return dtype == DType::f64 ? std::bit_cast<double>(bits)
                             : std::bit_cast<float>(static_cast<std::int32_t>(bits));
}

}  // namespace

Number interpret_element(Op op, const std::vector<Number>& operands, DType dtype) {
  const Number& a = operands.front();
  const Number& b = operands.back();
  if (op == Op::cast) return convert(a, dtype);
  if (op == Op::ordinal) return ordinal(as_double(a));
  if (op == Op::bits_of) return same_bits(a, dtype);
  if (op == Op::select) return as_double(a) != 0 ? operands[1] : b;
  if (is_comparison(op)) return std::int64_t{holds(op, a, b) ? 1 : 0};
  if (is_float(dtype)) return convert(on_floats(op, as_double(a), as_double(b)), dtype);
  const auto bits = on_integers(op, std::get<std::int64_t>(a), std::get<std::int64_t>(b), dtype);
  return convert(static_cast<std::int64_t>(bits), dtype);
}

}  // namespace tilestitch::ir
