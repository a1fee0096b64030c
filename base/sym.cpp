// The polynomial itself. What needs to reason about ranges is in sym_algebra.cpp.
#include "base/sym.h"

#include <algorithm>
#include <cctype>

#include "base/limits.h"

namespace tilestitch {
namespace {

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} overflows 64 bits", a, b);
  return sum;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} * {} overflows 64 bits", a, b);
  return product;
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const AtomRef& x, const AtomRef& y) { return compare(*x, *y); });
}

Term multiply(const Term& a, const Term& b) {
  Term product{checked_multiply(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(product.factors),
                     [](const AtomRef& x, const AtomRef& y) { return compare(*x, *y) < 0; });
  return product;
}

/// Evaluates the polynomial with `value_of` standing in for each atom.
template <class ValueOf>
Sym map_atoms(const Sym& sym, const ValueOf& value_of) {
  Sym sum = sym.offset();
  for (const Term& term : sym.terms()) {
    Sym product = term.coefficient;
    for (const AtomRef& factor : term.factors) product *= value_of(*factor);
    sum += product;
  }
  return sum;
}

}  // namespace

Sym::Sym(std::int64_t offset, std::vector<Term> terms) : offset_(offset) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checked_add(offset_, term.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Sym Sym::symbol(std::string name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::ranges::all_of(name, is_word)) {
    fail("'{}' cannot name a size: use letters, digits and underscores", name);
  }
  return of({Atom::Kind::symbol, std::move(name)});
}

Sym Sym::index(const std::string& name, Sym extent) {
  return of({Atom::Kind::index, name.starts_with('$') ? name : "$" + name, std::move(extent)});
}

Sym Sym::of(Atom atom) { return {0, {{1, {std::make_shared<const Atom>(std::move(atom))}}}}; }

std::int64_t Sym::constant() const {
  ensure(is_constant(), "a symbolic size was taken for a constant");
  return offset_;
}

const std::vector<Term>& Sym::terms() const {
  static const std::vector<Term> none;
  return terms_ ? *terms_ : none;
}

const Atom* Sym::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

const std::string& Sym::name() const {
  const Atom* atom = as_atom();
  ensure(atom != nullptr && atom->is_variable(), "only a variable has a name");
  return atom->name;
}

const Sym& Sym::extent() const {
  const Atom* atom = as_atom();
  ensure(atom != nullptr && atom->kind == Atom::Kind::index, "only an index has an extent");
  return atom->left;
}

std::int64_t Sym::evaluate(const Bindings& bindings) const {
  const auto value_of = [&](const Atom& atom) -> Sym {
    if (!atom.is_variable()) {
      return combine(atom.kind, atom.left.evaluate(bindings), atom.right.evaluate(bindings));
    }
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) fail("the size '{}' has no value", atom.name);
    return found->second;
  };
  return map_atoms(*this, value_of).constant();
}

Sym Sym::substitute(const Replacements& replacements) const {
  return map_atoms(*this, [&](const Atom& atom) {
    if (!atom.is_variable()) {
      return combine(atom.kind, atom.left.substitute(replacements),
                     atom.right.substitute(replacements));
    }
    if (const auto found = replacements.find(atom.name); found != replacements.end()) {
      return found->second;
    }
    return of({atom.kind, atom.name, atom.left.substitute(replacements)});
  });
}

void Sym::for_each_atom(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms()) {
    for (const AtomRef& atom : term.factors) {
      visit(*atom);
      if (atom->is_variable()) continue;
      atom->left.for_each_atom(visit);
      atom->right.for_each_atom(visit);
    }
  }
}

bool Sym::depends_on(const Sym& variable) const {
  bool found = false;
  for_each_atom([&](const Atom& atom) { found = found || atom.name == variable.name(); });
  return found;
}

std::optional<Sym> Sym::stride_along(const Sym& index) const {
  Sym stride;
  for (Term term : terms()) {
    if (!Sym(0, {term}).depends_on(index)) continue;
    const auto factor = std::ranges::find(term.factors, index.name(), &Atom::name);
    if (factor == term.factors.end()) return std::nullopt;
    term.factors.erase(factor);
    stride += Sym(0, {term});
  }
  bool varies = false;
  stride.for_each_atom([&](const Atom& atom) { varies |= atom.kind == Atom::Kind::index; });
  return varies ? std::nullopt : std::optional(stride);
}

Sym operator+(const Sym& a, const Sym& b) {
  const std::int64_t offset = checked_add(a.offset_, b.offset_);
  if (a.is_constant() || b.is_constant()) {
    Sym sum = a.is_constant() ? b : a;
    sum.offset_ = offset;
    return sum;
  }
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {offset, std::move(terms)};
}

Sym operator*(const Sym& a, const Sym& b) {
  const std::int64_t offset = checked_multiply(a.offset_, b.offset_);
  if (a.is_constant() && b.is_constant()) return offset;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  limits::kTerms.expect(std::ssize(a.terms()) * std::ssize(b.terms()));
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back(multiply(x, {b.offset_, {}}));
    for (const Term& y : b.terms()) terms.push_back(multiply(x, y));
  }
  for (const Term& y : b.terms()) terms.push_back(multiply({a.offset_, {}}, y));
  return {offset, std::move(terms)};
}

std::strong_ordering compare(const Sym& a, const Sym& b) {
  if (a.offset_ != b.offset_ || a.terms_ == b.terms_) return a.offset_ <=> b.offset_;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto order = compare_factors(x, y);
        return order != 0 ? order : x.coefficient <=> y.coefficient;
      });
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.name != b.name) return a.name <=> b.name;
  const auto order = compare(a.left, b.left);
  return order != 0 ? order : compare(a.right, b.right);
}

std::string print(const Sym& sym, const std::function<std::string(const Atom&)>& show) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& product) {
    std::string digits = std::to_string(coefficient);
    if (coefficient < 0) digits.erase(0, 1);
    if (text.empty()) {
      text = coefficient < 0 ? "-" : "";
    } else {
      text += coefficient < 0 ? " - " : " + ";
    }
    if (product.empty() || digits != "1") text += product.empty() ? digits : digits + "*";
    text += product;
  };
  for (const Term& term : sym.terms()) {
    append(term.coefficient, join(term.factors, "*", [&](const AtomRef& a) { return show(*a); }));
  }
  if (sym.offset() != 0 || text.empty()) append(sym.offset(), "");
  return text;
}

const char* function_name(Atom::Kind kind) {
  switch (kind) {
    case Atom::Kind::floor_div: return "floor_div";
    case Atom::Kind::mod: return "mod";
    case Atom::Kind::min: return "min";
    case Atom::Kind::max: return "max";
    default: internal_error("a variable is not a function");
  }
}

std::string to_string(const Sym& sym) {
  return print(sym, [](const Atom& atom) {
    if (atom.is_variable()) return atom.name;
    return fmt::format("{}({}, {})", function_name(atom.kind), atom.left, atom.right);
  });
}

}  // namespace tilestitch
