#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilestitch/tensor.h"

namespace tilestitch {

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
  Dim(std::integral auto constant) : constant_(static_cast<std::int64_t>(constant)) {}

  bool is_constant() const;
  /// Ties the program to this one value.
  operator std::int64_t() const;

  // Division rounds down, and the divisor must be positive.
  // clang-format off
  Dim operator-() const { return apply('-', 0, *this); }
  friend Dim operator+(const DimLike auto& a, const DimLike auto& b) { return apply('+', a, b); }
  friend Dim operator-(const DimLike auto& a, const DimLike auto& b) { return apply('-', a, b); }
  friend Dim operator*(const DimLike auto& a, const DimLike auto& b) { return apply('*', a, b); }
  friend Dim operator/(const DimLike auto& a, const DimLike auto& b) { return apply('/', a, b); }
  friend Dim operator%(const DimLike auto& a, const DimLike auto& b) { return apply('%', a, b); }
  friend bool operator==(const DimLike auto& a, const DimLike auto& b) { return equal(a, b); }
  friend bool operator!=(const DimLike auto& a, const DimLike auto& b) { return !equal(a, b); }
  friend bool operator<=(const DimLike auto& a, const DimLike auto& b) { return at_most(a, b); }
  friend bool operator>=(const DimLike auto& a, const DimLike auto& b) { return at_most(b, a); }
  friend bool operator<(const DimLike auto& a, const DimLike auto& b) { return !at_most(b, a); }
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

/// "2*s0 + 1". It records no guard.
std::string to_string(const Dim& dim);

/// A shape inside a traced function.
struct Dims : std::vector<Dim> {
  using std::vector<Dim>::vector;
  Dims(const Sizes& sizes) : std::vector<Dim>(sizes.begin(), sizes.end()) {}
};

}  // namespace tilestitch
