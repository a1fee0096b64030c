// The elementwise primitives on symbolic sizes. A bool is a size of 0 or 1.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/interpreter/interpreter.h"
#include "frontends/onnx/known_values.h"

namespace tilestitch::onnx {
namespace {

using ir::Op;

/// With a finer factor, the product of a size would be rounded in a float.
constexpr std::int64_t kFinestFraction = 256;

std::optional<Fraction> as_fraction(const Element& element) {
  if (const auto* fraction = std::get_if<Fraction>(&element)) return *fraction;
  if (const auto size = as_size(element)) return Fraction{*size};
  if (!std::holds_alternative<Number>(element)) return std::nullopt;
  const double real = as_double(std::get<Number>(element));
  for (std::int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double numerator = real * static_cast<double>(denominator);
    if (numerator == std::floor(numerator) && std::fabs(numerator) <= 1 << 16)
      return Fraction{static_cast<std::int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

Sym is_at_most(const Sym& a, const Sym& b) { return 1 - min(max(a - b, 0), 1); }
Sym is_equal(const Sym& a, const Sym& b) { return is_at_most(a, b) * is_at_most(b, a); }

Sym truncated_quotient(const Sym& a, const Sym& b) {
  return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

std::optional<Sym> on_integers(Op op, const Sym& a, const Sym& b, bool are_bools) {
  const auto only_if = [](bool holds, const auto& result) {
    return holds ? std::optional<Sym>(result()) : std::nullopt;
  };
  const bool divides = b != 0 && provably_at_most(0, b);
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return max(a, -a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::max: return max(a, b);
    case Op::min: return min(a, b);
    case Op::div: return only_if(divides, [&] { return truncated_quotient(a, b); });
    case Op::rem: return only_if(divides, [&] { return mod(max(a, 0), b) - mod(max(-a, 0), b); });
    case Op::le: return is_at_most(a, b);
    case Op::lt: return is_at_most(a + 1, b);
    case Op::eq: return is_equal(a, b);
    case Op::ne: return 1 - is_equal(a, b);
    case Op::bit_not: return are_bools ? 1 - a : -1 - a;
    case Op::bit_and: return only_if(are_bools, [&] { return min(a, b); });
    case Op::bit_or: return only_if(are_bools, [&] { return max(a, b); });
    default: return std::nullopt;
  }
}

std::optional<Fraction> on_floats(Op op, const Fraction& a, const Fraction& b) {
  if (op == Op::floor) return Fraction{floor_div(a.numerator, a.denominator)};
  if (op == Op::ceil) return Fraction{ceil_div(a.numerator, a.denominator)};
  // A third has been rounded in its float, so only rounding it to an integer is exact.
  const auto is_exact = [](const Fraction& it) {
    return it.denominator <= kFinestFraction && std::has_single_bit<std::uint64_t>(it.denominator);
  };
  if (!is_exact(a) || !is_exact(b)) return std::nullopt;
  const Sym left = a.numerator * b.denominator;
  const Sym right = b.numerator * a.denominator;
  const std::int64_t common = a.denominator * b.denominator;
  if (op == Op::mul) return Fraction{a.numerator * b.numerator, common};
  if (op == Op::add) return Fraction{left + right, common};
  if (op == Op::sub) return Fraction{left - right, common};
  if (op == Op::div && right.is_constant() && right.constant() > 0)
    return Fraction{left, right.constant()};
  return std::nullopt;
}

std::optional<Fraction> on_fractions(Op op, const std::vector<Fraction>& operands, DType result) {
  const Fraction& a = operands.front();
  const Fraction& b = operands.back();
  const bool is_bool = result == DType::boolean;
  if (!is_bool && bytes_of(result) < bytes_of(DType::i32)) return std::nullopt;
  if (op == Op::cast && is_bool) return Fraction{1 - is_equal(a.numerator, 0)};
  if (op == Op::cast)
    return is_float(result) ? a : Fraction{truncated_quotient(a.numerator, a.denominator)};
  if (is_float(result)) return op == Op::select ? std::nullopt : on_floats(op, a, b);
  if (op == Op::select)
    return Fraction{b.numerator + a.numerator * (operands[1].numerator - b.numerator)};
  const auto size =
      on_integers(op, a.numerator * b.denominator, b.numerator * a.denominator, is_bool);
  return size ? std::optional(Fraction{*size}) : std::nullopt;
}

}  // namespace

std::optional<Element> apply_to_sizes(Op op, const Elements& operands, DType result) {
  const auto* first = std::get_if<Number>(&operands.front());
  if (op == Op::select && first != nullptr) return operands[as_double(*first) != 0 ? 1 : 2];
  // A size that is measured once then serves for all its copies.
  const auto* place = std::get_if<Place>(&operands.front());
  if (op == Op::cast && place != nullptr && is_integer(place->value.dtype()) &&
      result == DType::i64)
    return *place;

  std::vector<Number> numbers;
  std::vector<Fraction> fractions;
  for (const Element& it : operands) {
    if (const auto* number = std::get_if<Number>(&it)) numbers.push_back(*number);
    if (const auto fraction = as_fraction(it)) fractions.push_back(*fraction);
  }
  if (numbers.size() == operands.size()) return ir::interpret_element(op, numbers, result);
  const auto found =
      fractions.size() == operands.size() ? on_fractions(op, fractions, result) : std::nullopt;
  if (!found) return std::nullopt;
  if (found->numerator.is_constant() && found->denominator == 1)
    return convert(found->numerator.constant(), result);
  constexpr int kMostAtoms = 64;  // A larger expression is cheaper to measure than to simplify.
  int atoms = 0;
  found->numerator.for_each_atom([&](const Atom& /*atom*/) { ++atoms; });
  return atoms <= kMostAtoms ? std::optional<Element>(*found) : std::nullopt;
}

}  // namespace tilestitch::onnx
