#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tilestitch {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  std::int64_t coefficient = 0;
  std::vector<AtomRef> factors;
};

/// A value for each symbol.
using Bindings = std::map<std::string, std::int64_t, std::less<>>;

/// An integer expression, used for sizes, strides and the index arithmetic of kernels alike.
///
/// It is a polynomial over atoms, kept in one canonical form, so equal polynomials compare equal.
/// Symbols are never negative, divisors are positive, and division rounds down.
class Sym {
 public:
  using Replacements = std::map<std::string, Sym>;

  Sym(std::int64_t constant = 0) : offset_(constant) {}
  /// The sum of `offset` and the terms, in any order.
  Sym(std::int64_t offset, std::vector<Term> terms);

  /// A size that is known only at run time.
  static Sym symbol(std::string name);
  /// A variable that takes the values from 0 to extent - 1. Its name gets a leading '$', so that
  /// no symbol can have it.
  static Sym index(const std::string& name, Sym extent);
  /// Takes the atom as it is. floor_div(), mod(), min() and max() simplify first.
  static Sym of(Atom atom);

  bool is_constant() const { return terms_ == nullptr; }
  std::int64_t constant() const;
  std::int64_t offset() const { return offset_; }
  const std::vector<Term>& terms() const;
  /// The atom, if the expression is nothing else.
  const Atom* as_atom() const;
  /// The name and the extent of an expression that is one variable.
  const std::string& name() const;
  const Sym& extent() const;

  std::int64_t evaluate(const Bindings& bindings) const;
  /// Replaces all the named variables at once, and simplifies.
  Sym substitute(const Replacements& replacements) const;
  /// Visits every atom, nested ones too. The extents of indices are not entered.
  void for_each_atom(const std::function<void(const Atom&)>& visit) const;
  bool depends_on(const Sym& variable) const;
  /// How much one step of the index adds, if that is the same for all values of all indices.
  std::optional<Sym> stride_along(const Sym& index) const;

  friend Sym operator+(const Sym& a, const Sym& b);
  friend Sym operator*(const Sym& a, const Sym& b);
  friend Sym operator-(const Sym& a) { return a * -1; }
  friend Sym operator-(const Sym& a, const Sym& b) { return a + -b; }
  Sym& operator+=(const Sym& other) { return *this = *this + other; }
  Sym& operator*=(const Sym& other) { return *this = *this * other; }

  friend bool operator==(const Sym& a, const Sym& b) { return compare(a, b) == 0; }
  /// An arbitrary but stable order, for containers. provably_at_most() compares values.
  friend std::strong_ordering compare(const Sym& a, const Sym& b);

 private:
  std::int64_t offset_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// What a polynomial cannot take apart.
struct Atom {
  enum class Kind : std::uint8_t { symbol, index, floor_div, mod, min, max };

  Kind kind = Kind::symbol;
  std::string name{};
  Sym left{};  ///< For an index, its extent.
  Sym right{};

  bool is_variable() const { return kind == Kind::symbol || kind == Kind::index; }
};

std::strong_ordering compare(const Atom& a, const Atom& b);

Sym floor_div(const Sym& a, const Sym& b);
Sym ceil_div(const Sym& a, const Sym& b);
Sym mod(const Sym& a, const Sym& b);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);
/// One of the four functions above, chosen by the kind of atom that it makes.
Sym combine(Atom::Kind kind, const Sym& a, const Sym& b);

/// True only if a <= b for all values of the variables. False means "not known".
bool provably_at_most(const Sym& a, const Sym& b);
/// True only if 0 <= value < extent always holds.
bool provably_within(const Sym& value, const Sym& extent);

/// Undoes the splitting of an index into digits: 64*floor_div(i, 64) + mod(i, 64) becomes i.
Sym recombine(const Sym& sum);

/// Prints the polynomial, leaving the spelling of each atom to `show`.
std::string print(const Sym& sym, const std::function<std::string(const Atom&)>& show);
/// "floor_div", "mod", "min" or "max".
const char* function_name(Atom::Kind kind);
std::string to_string(const Sym& sym);

}  // namespace tilestitch
