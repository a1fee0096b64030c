#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilestitch/tensor.h"

namespace tilestitch {
/// @addtogroup values
/// @{

namespace detail {
struct SymbolicDim;
class Symbols;
}  // namespace detail

class Dim;

/// An integer or a Dim.
template <class T>
concept DimLike = std::integral<T> || std::same_as<T, Dim>;

/// An integer inside a traced function: a constant, or an expression of symbolic sizes.
///
/// Comparing it, or converting it to a plain integer, follows the example arguments and records a
/// guard. If it depends on data, that throws UserError unless the outcome can be proved.
class Dim {
 public:
  /// A constant.
  Dim(std::integral auto constant) : constant_(static_cast<std::int64_t>(constant)) {}

  /// Whether it depends on no symbol.
  bool is_constant() const;
  /// Its value for the example arguments. This ties the program to that one value.
  operator std::int64_t() const;

  // clang-format off
  /// The negation.
  Dim operator-() const { return apply('-', 0, *this); }
  /// The sum.
  friend Dim operator+(const DimLike auto& a, const DimLike auto& b) { return apply('+', a, b); }
  /// The difference.
  friend Dim operator-(const DimLike auto& a, const DimLike auto& b) { return apply('-', a, b); }
  /// The product.
  friend Dim operator*(const DimLike auto& a, const DimLike auto& b) { return apply('*', a, b); }
  /// The quotient, rounded down. The divisor must be positive.
  friend Dim operator/(const DimLike auto& a, const DimLike auto& b) { return apply('/', a, b); }
  /// The remainder of that division.
  friend Dim operator%(const DimLike auto& a, const DimLike auto& b) { return apply('%', a, b); }
  /// Whether they are equal.
  friend bool operator==(const DimLike auto& a, const DimLike auto& b) { return equal(a, b); }
  /// Whether they differ.
  friend bool operator!=(const DimLike auto& a, const DimLike auto& b) { return !equal(a, b); }
  /// Whether `a` is at most `b`.
  friend bool operator<=(const DimLike auto& a, const DimLike auto& b) { return at_most(a, b); }
  /// Whether `a` is at least `b`.
  friend bool operator>=(const DimLike auto& a, const DimLike auto& b) { return at_most(b, a); }
  /// Whether `a` is less than `b`.
  friend bool operator<(const DimLike auto& a, const DimLike auto& b) { return !at_most(b, a); }
  /// Whether `a` is greater than `b`.
  friend bool operator>(const DimLike auto& a, const DimLike auto& b) { return !at_most(a, b); }
  // clang-format on

 private:
  friend class detail::Symbols;
  friend struct detail::SymbolicDim;

  static Dim apply(char op, const Dim& a, const Dim& b);
  static bool equal(const Dim& a, const Dim& b);
  static bool at_most(const Dim& a, const Dim& b);

  std::int64_t constant_;
  std::shared_ptr<const detail::SymbolicDim> symbolic_;
};

/// The expression as text, such as "2*s0 + 1". It records no guard.
std::string to_string(const Dim& dim);

/// A shape inside a traced function.
struct Dims : std::vector<Dim> {
  using std::vector<Dim>::vector;
  /// A shape of constants.
  Dims(const Sizes& sizes) : std::vector<Dim>(sizes.begin(), sizes.end()) {}
};

/// @}
}  // namespace tilestitch
