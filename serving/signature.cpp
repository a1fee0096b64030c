#include "serving/signature.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/conditions.h"
#include "driver/plan_metadata.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

bool mentions_any(const Sym& size, const std::set<std::string>& names) {
  bool found = false;
  size.for_each_atom([&](const Atom& atom) { found |= names.contains(atom.name); });
  return found;
}

/// The graph's own guards, and what keeps its views within their operands. The conditions of a
/// branch need not hold when it is not taken, so bodies are left out.
std::vector<Guard> guards_of(const ir::Graph& graph) {
  std::vector<Guard> guards = graph.guards;
  std::set<std::string> seen;
  for (const auto& node : graph.nodes()) {
    for (Guard guard : conditions_of(*node)) {
      if (graph.depends_on_data(guard.difference)) continue;
      // A view that turns out empty reaches nothing.
      if (node->family() == ir::Family::view && guard.relation == Guard::Relation::at_most) {
        const Sym count = element_count(node->type().shape);
        if (!graph.depends_on_data(count))
          guard.difference = min(guard.difference, max(count, -count));
      }
      if (guard.proven() != true && seen.insert(to_string(guard)).second) guards.push_back(guard);
    }
  }
  return guards;
}

}  // namespace

Role role_of(ir::Value input) {
  const ir::Node& node = *input.node;
  if (node.has("seed")) return Role::seed;
  if (node.has("state")) return Role::state;
  return node.has("weight") && node.has("name") ? Role::weight : Role::argument;
}

std::string name_of(ir::Value input) {
  if (input.node->has("name")) return input.node->get<std::string>("name");
  return fmt::format("input_{}", input.graph().position_of(input));
}

bool is_updated(ir::Value input) {
  return input.graph().updated_inputs().contains(input.graph().position_of(input));
}

Signature::Signature(const ir::Graph& graph) : guards_(guards_of(graph)) {
  for (const ir::Value& input : graph.inputs()) {
    inputs_.emplace_back(input, role_of(input));
    if (role_of(input) != Role::argument) continue;
    const auto position = static_cast<int>(arguments_.size());
    arguments_.push_back(input);
    for (int axis = 0; axis < input.rank(); ++axis)
      equations_.push_back({position, axis, input.size(axis)});
    if (!input.node->has("size")) continue;
    if (input.type() != ir::Type{DType::i64})
      fail("'{}' is a size, so it must be an i64[]", name_of(input));
    equations_.push_back({position, kItsValue, input.node->get<Sym>("size")});
  }
  for (const auto& [name, typical] : graph.symbols) {
    if (!graph.measured.contains(name)) symbols_.insert(name);
  }
  solutions_ = solve(equations_);
  for (const std::string& name : symbols_) {
    if (std::ranges::count(solutions_, name, &Solution::symbol) == 0)
      fail("no argument tells the size '{}'", name);
  }
}

std::vector<Signature::Solution> Signature::solve(const std::vector<Equation>& equations) const {
  std::set<std::string> open = symbols_;
  std::vector<Solution> solutions;
  for (std::size_t round = 0; round < symbols_.size() && !open.empty(); ++round) {
    for (const Equation& equation : equations) {
      for (const auto& [factor, atoms] : equation.size.terms()) {
        if (atoms.size() != 1 || !open.contains(atoms[0]->name)) continue;
        const Sym rest = equation.size - Sym::symbol(atoms[0]->name) * factor;
        if (mentions_any(rest, open)) continue;
        solutions.push_back({atoms[0]->name, equation, factor, rest});
        open.erase(atoms[0]->name);
      }
    }
  }
  return solutions;
}

std::int64_t Signature::read(const Equation& equation, const std::vector<Tensor>& given) {
  const Tensor& tensor = given[equation.argument];
  return equation.axis == kItsValue ? *tensor.to({}).data<std::int64_t>()
                                    : tensor.shape()[equation.axis];
}

Bindings Signature::apply(const std::vector<Solution>& solutions,
                          const std::vector<Tensor>& given) {
  Bindings symbols;
  for (const auto& [symbol, equation, factor, rest] : solutions) {
    symbols[symbol] =
        std::max<std::int64_t>((read(equation, given) - rest.evaluate(symbols)) / factor, 0);
  }
  return symbols;
}

bool Signature::fits(int argument, const Tensor& tensor) const {
  const ir::Value input = arguments_[argument];
  return tensor.dtype() == input.dtype() && std::ssize(tensor.shape()) == input.rank() &&
         (tensor.raw_data() != nullptr || input.rank() > 0);
}

Bindings Signature::infer(const std::vector<Tensor>& given) const {
  std::vector<Equation> equations = equations_;
  std::erase_if(equations,
                [&](const Equation& it) { return !fits(it.argument, given.at(it.argument)); });
  return apply(solve(equations), given);
}

bool Signature::accepts(const std::vector<Tensor>& given) const {
  if (given.size() != arguments_.size()) return false;
  for (int i = 0; i < std::ssize(given); ++i) {
    if (!fits(i, given[i])) return false;
  }
  const Bindings symbols = apply(solutions_, given);
  const auto is_met = [&](const Equation& it) {
    return it.size.evaluate(symbols) == read(it, given);
  };
  return std::ranges::all_of(equations_, is_met) &&
         std::ranges::all_of(guards_, [&](const Guard& it) { return it.holds(symbols); });
}

Bindings Signature::bind(const std::vector<Tensor>& given) const {
  if (given.size() != arguments_.size()) {
    fail("the program takes {} input(s) ({}), but got {}", arguments_.size(),
         join(arguments_, ", ", [](ir::Value it) { return name_of(it); }), given.size());
  }
  const auto refuse = [&](int i, const std::string& note) {
    fail("the input '{}' is {}, but must be {}{}", name_of(arguments_[i]), describe(given[i]),
         arguments_[i].type(), note);
  };
  for (int i = 0; i < std::ssize(given); ++i) {
    const bool has_dtype = given[i].dtype() == arguments_[i].dtype();
    if (!fits(i, given[i]))
      refuse(i, has_dtype ? "" : "; inputs are not converted, so cast it first");
  }
  const Bindings symbols = apply(solutions_, given);
  for (const Equation& equation : equations_) {
    const std::int64_t found = read(equation, given);
    if (equation.size.evaluate(symbols) == found) continue;
    const std::string note = equation.size.is_constant() ? "" : ", where " + sizes_text(symbols);
    if (equation.axis != kItsValue) refuse(equation.argument, note);
    fail("the input '{}' is {}, but must be {}", name_of(arguments_[equation.argument]), found,
         found < 0 && !equation.size.is_constant() ? "a size, and so not negative"
                                                   : to_string(equation.size) + note);
  }
  expect_allowed(symbols);
  return symbols;
}

void Signature::expect_allowed(const Bindings& symbols) const {
  for (const Guard& guard : guards_) {
    if (!guard.holds(symbols)) fail("the program needs {}, but {}", guard, sizes_text(symbols));
  }
}

}  // namespace tilestitch
