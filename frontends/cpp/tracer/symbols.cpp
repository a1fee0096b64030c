#include "frontends/cpp/tracer/symbols.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ops/steps.h"

namespace tilestitch {
namespace detail {
namespace {

[[noreturn]] void refuse_stranger(const Dim& dim) {
  fail("the size {} is used outside the traced function that it came from", to_string(dim));
}

}  // namespace

void Symbols::open(ir::Graph& graph) {
  if (!graphs_.empty()) graph.adopt_symbols(*graphs_.back());
  graphs_.push_back(&graph);
}

Sym Symbols::fresh(std::int64_t example) {
  Bindings& all = graphs_.front()->symbols;
  const std::string name = fmt::format("s{}", all.size());
  all[name] = example;
  return Sym::symbol(name);
}

std::string Symbols::name_to_measure() { return fmt::format("u{}", measured_++); }

Dim Symbols::to_dim(const Sym& size) { return SymbolicDim::describe(size, shared_from_this()); }

Dims Symbols::to_dims(const Shape& sizes) {
  Dims dims;
  for (const Sym& size : sizes) dims.push_back(to_dim(size));
  return dims;
}

Sym Symbols::expression_of(const Dim& dim) {
  if (!dim.symbolic_) return dim.constant_;
  const auto& [expression, symbols] = *dim.symbolic_;
  return symbols ? expression.substitute(symbols->ties_) : expression;
}

Sym Symbols::to_sym(const Dim& dim) const {
  if (dim.symbolic_ && dim.symbolic_->symbols.get() != this) refuse_stranger(dim);
  return expression_of(dim);
}

Shape Symbols::to_syms(const Dims& dims) const {
  Shape sizes;
  for (const Dim& dim : dims) sizes.push_back(to_sym(dim));
  return sizes;
}

Symbols* Symbols::shared_by(const Dim& a, const Dim& b) {
  const Dim& symbolic = a.symbolic_ ? a : b;
  if (!symbolic.symbolic_) return nullptr;
  Symbols* symbols = symbolic.symbolic_->symbols.get();
  if (symbols == nullptr || symbols->graphs_.empty()) refuse_stranger(symbolic);
  symbols->to_sym(b);
  return symbols;
}

bool Symbols::decide(const Guard& question) {
  const Guard current{question.difference.substitute(ties_), question.relation};
  if (const auto outcome = current.proven()) return *outcome;
  if (graphs_.back()->depends_on_data(current.difference)) {
    fail("whether {} depends on data, so tracing cannot follow one path: use cond()", current);
  }
  ir::Graph& root = *graphs_.front();
  const bool outcome = current.holds(root.symbols);
  const Guard guard = outcome ? current : current.negated();
  if (std::ranges::count(root.guards, guard) == 0) root.guards.push_back(guard);
  return outcome;
}

void Symbols::require(const Guard& condition) {
  const Guard current{condition.difference.substitute(ties_), condition.relation};
  ir::Graph& graph = *graphs_.back();
  if (!current.proven() && graph.depends_on_data(current.difference)) {
    ops::check(ops::guard_value(graph, current),
               fmt::format("sizes that depend on data do not satisfy {}", current));
  } else if (!decide(current)) {
    fail("the sizes do not satisfy {}", current);
  }
}

std::int64_t Symbols::pin(const Sym& size) {
  const std::int64_t example = size.evaluate(graphs_.back()->symbols);
  decide(Guard::equal(size, example));
  return example;
}

void Symbols::tie(const Sym::Replacements& replacements) {
  for (auto& [name, size] : ties_) size = size.substitute(replacements);
  ties_.insert(replacements.begin(), replacements.end());
  for (ir::Graph* graph : graphs_) graph->substitute(replacements);
}

}  // namespace detail

using detail::Symbols;

bool Dim::is_constant() const { return Symbols::expression_of(*this).is_constant(); }

Dim::operator std::int64_t() const {
  const Sym size = Symbols::expression_of(*this);
  return size.is_constant() ? size.constant() : Symbols::shared_by(*this, *this)->pin(size);
}

Dim Dim::apply(char op, const Dim& a, const Dim& b) {
  Symbols* symbols = Symbols::shared_by(a, b);
  const Sym x = Symbols::expression_of(a);
  const Sym y = Symbols::expression_of(b);
  const auto result = [&]() -> Sym {
    if (op == '+' || op == '-') return op == '+' ? x + y : x - y;
    if (op == '*') return x * y;
    if (y.is_constant() && y.constant() <= 0) fail("the size {} is divided by {}", x, y);
    if (symbols != nullptr) symbols->require(Guard::at_most(1, y));
    return op == '/' ? floor_div(x, y) : mod(x, y);
  }();
  return symbols != nullptr ? symbols->to_dim(result) : Dim(result.constant());
}

bool Dim::equal(const Dim& a, const Dim& b) {
  Symbols* symbols = Symbols::shared_by(a, b);
  if (symbols == nullptr) return a.constant_ == b.constant_;
  return symbols->decide(Guard::equal(symbols->to_sym(a), symbols->to_sym(b)));
}

bool Dim::at_most(const Dim& a, const Dim& b) {
  Symbols* symbols = Symbols::shared_by(a, b);
  if (symbols == nullptr) return a.constant_ <= b.constant_;
  return symbols->decide(Guard::at_most(symbols->to_sym(a), symbols->to_sym(b)));
}

std::string to_string(const Dim& dim) { return to_string(Symbols::expression_of(dim)); }

}  // namespace tilestitch
