#include "frontends/cpp/tracer/recording.h"

#include <algorithm>

#include "base/text.h"
#include "driver/seed.h"
#include "frontends/cpp/tracer/symbols.h"

namespace tilestitch {

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}]", type.dtype, join(type.shape));
}

namespace detail {

std::optional<std::vector<std::pair<Sym, Sym>>> Recording::match(
    const std::string& nesting, const std::vector<ir::Type>& tensors, const Shape& integers) const {
  if (nesting != structure || tensors.size() != tensor_arguments() ||
      integers.size() != integer_arguments.size()) {
    return std::nullopt;
  }
  std::vector<std::pair<Sym, Sym>> pairs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const ir::Type& traced = graph.inputs()[i].type();
    const auto& given = tensors[i];
    if (given.dtype != traced.dtype || given.shape.size() != traced.shape.size())
      return std::nullopt;
    for (std::size_t axis = 0; axis < given.shape.size(); ++axis) {
      pairs.emplace_back(traced.shape[axis], given.shape[axis]);
    }
  }
  for (std::size_t i = 0; i < integers.size(); ++i) {
    pairs.emplace_back(integer_arguments[i], integers[i]);
  }
  return pairs;
}

Sym::Replacements solve(const std::vector<std::pair<Sym, Sym>>& pairs) {
  Sym::Replacements solution;
  for (const auto& [traced, given] : pairs) {
    for (const int sign : {1, -1}) {
      const Sym alone = traced * sign;
      const Atom* atom = alone.as_atom();
      if (atom != nullptr && atom->is_variable()) solution.try_emplace(atom->name, given * sign);
    }
  }
  return solution;
}

std::optional<Bindings> Recording::bind(const Data& arguments) const {
  std::vector<ir::Type> types;
  types.reserve(arguments.tensors.size());
  for (const Tensor& it : arguments.tensors) types.push_back({it.dtype(), to_shape(it.shape())});
  const auto pairs = match(arguments.structure, types, to_shape(arguments.integers));
  if (!pairs) return std::nullopt;
  Bindings symbols;
  for (const auto& [name, value] : solve(*pairs)) {
    if (value.constant() < 0) return std::nullopt;
    symbols[name] = value.constant();
  }
  const auto agrees = [&](const auto& pair) { return pair.first.evaluate(symbols) == pair.second; };
  const auto holds = [&](const Guard& guard) { return guard.holds(symbols); };
  if (!std::ranges::all_of(*pairs, agrees) || !std::ranges::all_of(graph.guards, holds)) {
    return std::nullopt;
  }
  return symbols;
}

std::vector<Tensor> tensors_of(const std::vector<Capture>& captures) {
  std::vector<Tensor> tensors;
  tensors.reserve(captures.size());
  for (const auto& [name, tensor] : captures) tensors.push_back(tensor ? *tensor : draw_seed());
  return tensors;
}

NodeInfo describe(const ir::Node& node) {
  const bool is_named = node.op == ir::Op::call || node.op == ir::Op::external;
  NodeInfo info{is_named ? node.get<std::string>("name") : to_string(node.op),
                node.origin ? *node.origin : Origin{},
                {}};
  for (const ir::Type& type : node.results) {
    TensorType& result = info.results.emplace_back(TensorType{type.dtype});
    for (const Sym& size : type.shape) result.shape.push_back(SymbolicDim::describe(size));
  }
  return info;
}

}  // namespace detail
}  // namespace tilestitch
