// Division, remainder, minimum and maximum of symbolic integers, and the range analysis that
// simplifies them. This is what turns a chain of views into plain strides.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/check.h"
#include "base/sym.h"

namespace tilestitch {
namespace {

using Kind = Atom::Kind;

std::int64_t divide_down(std::int64_t a, std::int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// --- Ranges ---

/// Long double holds every int64 exactly, and infinity too.
struct Interval {
  long double low;
  long double high;
};

constexpr long double kUnbounded = std::numeric_limits<long double>::infinity();

Interval operator*(Interval a, Interval b) {
  const auto times = [](long double x, long double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval interval_of(const Sym& sym);

Interval interval_of(const Atom& atom) {
  if (atom.kind == Kind::symbol) return {0, kUnbounded};
  const Interval a = interval_of(atom.left);
  const Interval b = interval_of(atom.right);
  switch (atom.kind) {
    case Kind::index: return {0, std::max(a.high - 1, 0.0L)};
    case Kind::mod: return {0, std::max(b.high - 1, 0.0L)};
    case Kind::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: break;
  }
  const long double least = std::max(b.low, 1.0L);
  const long double most = std::max(b.high, 1.0L);
  return {std::floor(a.low / (a.low < 0 ? least : most)),
          a.high < 0 ? -1 : std::floor(a.high / least)};
}

Interval interval_of(const Sym& sym) {
  const auto exactly = [](std::int64_t value) {
    return Interval{static_cast<long double>(value), static_cast<long double>(value)};
  };
  Interval sum = exactly(sym.offset());
  for (const Term& term : sym.terms()) {
    Interval product = exactly(term.coefficient);
    for (const AtomRef& factor : term.factors) product = product * interval_of(*factor);
    sum = {sum.low + product.low, sum.high + product.high};
  }
  return sum;
}

bool has_index(const Sym& sym) {
  bool found = false;
  sym.for_each_atom([&](const Atom& atom) { found |= atom.kind == Kind::index; });
  return found;
}

enum class Side : std::uint8_t { lower, upper };

std::optional<Sym> bound_of(const Sym& sym, Side side);

std::optional<Sym> bound_of(const Atom& atom, Side side) {
  if (atom.kind == Kind::index) return side == Side::upper ? atom.left - 1 : 0;
  if (atom.kind == Kind::mod) return side == Side::upper ? bound_of(atom.right - 1, side) : 0;
  if (atom.kind == Kind::floor_div && has_index(atom.right)) return std::nullopt;
  const auto a = bound_of(atom.left, side);
  const auto b = bound_of(atom.right, side);
  return a && b ? std::optional(combine(atom.kind, *a, *b)) : std::nullopt;
}

/// A bound that is free of indices. Unlike an interval, it keeps the symbols, so they can cancel.
std::optional<Sym> bound_of(const Sym& sym, Side side) {
  const Side opposite = side == Side::upper ? Side::lower : Side::upper;
  Sym sum = sym.offset();
  for (const Term& term : sym.terms()) {
    Sym product = term.coefficient;
    for (const AtomRef& factor : term.factors) {
      if (term.factors.size() > 1 && interval_of(*factor).low < 0) return std::nullopt;
      std::optional<Sym> bound = Sym(0, {{1, {factor}}});
      if (has_index(*bound)) bound = bound_of(*factor, term.coefficient > 0 ? side : opposite);
      if (!bound) return std::nullopt;
      product *= *bound;
    }
    sum += product;
  }
  return sum;
}

// --- Division ---

std::optional<Term> as_monomial(const Sym& sym) {
  if (sym.is_constant()) return Term{sym.constant(), {}};
  if (sym.offset() == 0 && sym.terms().size() == 1) return sym.terms().front();
  return std::nullopt;
}

bool before(const AtomRef& a, const AtomRef& b) { return compare(*a, *b) < 0; }

std::optional<Term> divide_exactly(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(term.factors, divisor.factors, before)) return std::nullopt;
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                              before);
  return quotient;
}

Term common_divisor(const Term& a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors), before);
  return common;
}

/// dividend = divisor * quotient + rest. The rest may be of any size.
struct Split {
  Sym quotient;
  Sym rest;
};

Split split(const Sym& dividend, const Sym& divisor) {
  // Dividing by the last term alone also finds the multiples of a sum, such as i*(n + 1).
  const Term leading =
      divisor.is_constant() ? Term{divisor.constant(), {}} : divisor.terms().back();
  std::vector<Term> quotients;
  for (const Term& term : dividend.terms()) {
    if (auto quotient = divide_exactly(term, leading)) quotients.push_back(std::move(*quotient));
  }
  const std::int64_t whole =
      divisor.is_constant() ? divide_down(dividend.offset(), divisor.constant()) : 0;
  const Sym quotient(whole, std::move(quotients));
  return {quotient, dividend - quotient * divisor};
}

Split divide(const Sym& a, const Sym& b);

/// (64*i + j) / 192 is i / 3 when j < 64: the low digit cannot carry.
std::optional<Split> divide_without_low_digit(const Sym& a, const Sym& b) {
  const auto divisor = as_monomial(b);
  if (!divisor) return std::nullopt;
  for (const Term& term : a.terms()) {
    const Sym radix(0, {common_divisor(term, *divisor)});
    if (radix == 1 || radix == b) continue;
    const auto [high, low] = split(a, radix);
    if (!provably_within(low, radix)) continue;
    const auto [quotient, rest] = divide(high, split(b, radix).quotient);
    return Split{quotient, rest * radix + low};
  }
  return std::nullopt;
}

/// The floor quotient and the true remainder.
Split divide(const Sym& a, const Sym& b) {
  // Only the indices of an empty tensor divide by zero, and nothing reads them.
  if (b == 0) return {0, 0};
  if (b.is_constant() && b.constant() < 0) fail("a size is divided by the negative {}", b);
  if (provably_within(a, b)) return {0, a};
  const auto [whole, rest] = split(a, b);
  if (rest == 0 || provably_within(rest, b)) return {whole, rest};
  if (const auto reduced = divide_without_low_digit(rest, b)) {
    return {whole + reduced->quotient, reduced->rest};
  }
  Split result{whole + Sym::of({Kind::floor_div, "", rest, b}), Sym::of({Kind::mod, "", rest, b})};
  const Sym variable_part = rest - rest.offset();
  const Atom* inner = variable_part.as_atom();
  if (inner == nullptr) return result;
  if (inner->kind == Kind::floor_div) {
    // (n / 2 + 1) / 2 is (n + 2) / 4, so the sizes in a chain of strided windows have one division.
    result.quotient =
        whole + floor_div(inner->left + rest.offset() * inner->right, inner->right * b);
  } else if (inner->kind == Kind::mod && rest.offset() == 0) {
    if (const auto [times, left_over] = split(inner->right, b); left_over == 0) {
      result = {whole + mod(floor_div(inner->left, b), times), mod(inner->left, b)};
    }
  }
  return result;
}

int complexity(const Sym& sym) {
  int functions = 0;
  sym.for_each_atom([&](const Atom& atom) { functions += atom.is_variable() ? 0 : 1; });
  return functions;
}

/// A maximum is at least either of its sides, so one of them may do for a proof. That shows that
/// windows stay within padding which is as long as they need.
bool is_never_negative(const Sym& sum, int maxima_to_try) {
  if (interval_of(sum).low >= 0) return true;
  const auto maximum = std::ranges::find_if(sum.terms(), [](const Term& it) {
    return it.coefficient > 0 && it.factors.size() == 1 && it.factors[0]->kind == Kind::max;
  });
  if (maxima_to_try == 0 || maximum == sum.terms().end()) return false;
  const Sym rest = sum - Sym(0, {*maximum});
  const Atom& sides = *maximum->factors[0];
  return is_never_negative(rest + maximum->coefficient * sides.right, maxima_to_try - 1) ||
         is_never_negative(rest + maximum->coefficient * sides.left, maxima_to_try - 1);
}

Sym extreme(Kind kind, const Sym& a, const Sym& b) {
  if (provably_at_most(a, b)) return kind == Kind::min ? a : b;
  if (provably_at_most(b, a)) return kind == Kind::min ? b : a;
  return compare(a, b) < 0 ? Sym::of({kind, "", a, b}) : Sym::of({kind, "", b, a});
}

}  // namespace

bool provably_at_most(const Sym& a, const Sym& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  const Sym slack = b - a;
  if (interval_of(slack).low >= 0) return true;
  const auto least = has_index(slack) ? bound_of(slack, Side::lower) : std::nullopt;
  return least && is_never_negative(*least, 2);
}

bool provably_within(const Sym& value, const Sym& extent) {
  return provably_at_most(0, value) && provably_at_most(value, extent - 1);
}

Sym floor_div(const Sym& a, const Sym& b) { return divide(a, b).quotient; }
Sym ceil_div(const Sym& a, const Sym& b) { return floor_div(a + b - 1, b); }
Sym mod(const Sym& a, const Sym& b) { return divide(a, b).rest; }
Sym min(const Sym& a, const Sym& b) { return extreme(Kind::min, a, b); }
Sym max(const Sym& a, const Sym& b) { return extreme(Kind::max, a, b); }

Sym combine(Kind kind, const Sym& a, const Sym& b) {
  if (kind == Kind::floor_div) return floor_div(a, b);
  return kind == Kind::mod ? mod(a, b) : extreme(kind, a, b);
}

Sym recombine(const Sym& sum) {
  for (const Term& term : sum.terms()) {
    for (std::size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind != Kind::mod) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + static_cast<std::ptrdiff_t>(i));
      const Sym expanded = atom.left - atom.right * floor_div(atom.left, atom.right);
      const Sym candidate = sum - Sym(0, {term}) + Sym(0, {scale}) * expanded;
      if (complexity(candidate) < complexity(sum)) return recombine(candidate);
    }
  }
  return sum;
}

}  // namespace tilestitch
