#include "frontends/onnx/assumptions.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace tilestitch::onnx {

Sym Assumptions::declare(const std::string& name, std::int64_t typical) {
  typical_.try_emplace(name, typical);
  return Sym::symbol(name).substitute(solved_);
}

void Assumptions::equate(const Sym& a, const Sym& b) {
  const Guard guard = Guard::equal(a, b);
  const Sym difference = guard.difference.substitute(solved_);
  const bool may_hold = follows_call_ ? guard.holds(typical_) : guard.proven() != false;
  if (may_hold && !try_to_solve(difference) && !guard.holds(typical_))
    move_typical_sizes(difference);
  if (!guard.holds(typical_))
    fail("the sizes {} and {} differ", a.evaluate(typical_), b.evaluate(typical_));
  add(guard);
}

bool Assumptions::choose(const Guard& guard) {
  if (const auto outcome = guard.proven()) return *outcome;
  has_guessed_ = !follows_call_;
  const bool holds = guard.holds(typical_);
  if (holds && guard.relation == Guard::Relation::equal) {
    equate(guard.difference, 0);
  } else {
    add(holds ? guard : guard.negated());
  }
  return holds;
}

bool Assumptions::start_again() {
  if (has_learned_) guards_.clear();
  return std::exchange(has_learned_, false);
}

/// For a symbol that is a size made of the others.
bool Assumptions::try_to_solve(const Sym& difference) {
  // From the last, so that of two plain symbols the one with the first name stays.
  for (auto term = difference.terms().rbegin(); term != difference.terms().rend(); ++term) {
    const Atom& atom = *term->factors.front();
    if (term->factors.size() > 1 || !atom.is_variable() || std::abs(term->coefficient) != 1)
      continue;
    const Sym symbol = Sym::symbol(atom.name);
    const Sym size = symbol - difference * term->coefficient;
    if (size.depends_on(symbol) || !provably_at_most(0, size)) continue;
    learn(atom.name, size);
    return true;
  }
  return false;
}

void Assumptions::move_typical_sizes(const Sym& difference) {
  constexpr std::int64_t kLargestTried = 1 << 14;
  std::set<std::string> names;
  difference.for_each_atom([&](const Atom& it) {
    if (it.is_variable()) names.insert(it.name);
  });
  for (const std::string& name : names) {
    Bindings sizes = typical_;
    std::vector<std::int64_t> solutions;
    for (std::int64_t& size = sizes[name] = 1; size <= kLargestTried; ++size) {
      if (difference.evaluate(sizes) == 0) solutions.push_back(size);
    }
    if (solutions.empty()) continue;
    const auto distance = [&](std::int64_t it) { return std::abs(it - typical_[name]); };
    const std::int64_t nearest = std::ranges::min(solutions, {}, distance);
    if (solutions.size() == 1 && difference.substitute({{name, nearest}}) == 0)
      return learn(name, nearest);
    typical_[name] = nearest;
    for (const auto& [other, equal] : solved_) typical_[other] = equal.evaluate(typical_);
    return;
  }
}

void Assumptions::learn(const std::string& symbol, const Sym& size) {
  for (auto& [other, equal] : solved_) equal = equal.substitute({{symbol, size}});
  solved_[symbol] = size;
  for (const auto& [other, equal] : solved_) typical_[other] = equal.evaluate(typical_);
  has_learned_ = true;
}

void Assumptions::add(const Guard& guard) {
  if (guard.proven() != true && std::ranges::count(guards_, guard) == 0) guards_.push_back(guard);
}

}  // namespace tilestitch::onnx
