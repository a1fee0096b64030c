#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "tilestitch/error.h"

namespace tilestitch::ir {
namespace {

/// The interpreter is slow, and constants take room in every saved program.
constexpr std::int64_t kLargestFolded = 4096;

bool is_small(const Type& type) {
  const Sym count = element_count(type.shape);
  return count.is_constant() && count.constant() > 0 && count.constant() <= kLargestFolded;
}

std::optional<Value> fold_literals(const Node& node, const std::vector<Value>& operands) {
  if (node.family() != Family::elementwise) return std::nullopt;
  std::vector<Number> numbers;
  for (const Value& operand : operands) {
    const auto number = ops::as_literal(operand);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  const Type& type = node.type();
  const Number result = interpret_element(node.op, numbers, type.dtype);
  return ops::expand(ops::literal(operands[0].graph(), result, type.dtype), type.shape);
}

std::optional<Tensor> contents_of(Value value) {
  if (!is_small(value.type())) return std::nullopt;
  if (value.op() == Op::constant) return value.node->get<Tensor>("data");
  const auto number = ops::as_literal(value);
  if (!number) return std::nullopt;
  Tensor data = Tensor::empty(evaluate(value.shape(), {}), value.dtype());
  for (std::int64_t i = 0; i < data.numel(); ++i) {
    write_element(data.raw_data(), data.dtype(), i, *number);
  }
  return data;
}

std::optional<Value> fold_tensors(const Node& node, const std::vector<Value>& operands) {
  // A view of a literal is free as it is.
  if (!is_small(node.type()) || (node.family() == Family::view && ops::as_literal(operands[0]))) {
    return std::nullopt;
  }
  std::vector<Tensor> tensors;
  for (const Value& operand : operands) {
    auto data = contents_of(operand);
    if (!data) return std::nullopt;
    tensors.push_back(std::move(*data));
  }
  return ops::constant(operands[0].graph(), interpret_node(node, tensors, {}));
}

std::optional<Value> fold(const Node& node, const std::vector<Value>& operands) {
  if (node.op == Op::copy || node.family() == Family::whole || is_ruled(node.op))
    return std::nullopt;
  try {
    const auto literal = fold_literals(node, operands);
    return literal ? literal : fold_tensors(node, operands);
  } catch (const UserError&) {
    return std::nullopt;  // A symbol, a bad index or a division by zero waits for run time.
  }
}

}  // namespace

Graph fold_constants(const Graph& graph) { return rewrite(graph, fold); }

}  // namespace tilestitch::ir
