#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// The same numbers as 16-bit floats of that dtype, if they were widened from such.
std::optional<Value> narrowed(Value value, DType dtype) {
  const Node& node = *value.node;
  if (widens(value)) {
    return node.operands[0].dtype() == dtype ? std::optional(node.operands[0]) : std::nullopt;
  }
  if (const auto number = ops::as_literal(value)) {
    if (convert(*number, dtype) != *number) return std::nullopt;
    return ops::expand(ops::literal(value.graph(), *number, dtype), value.shape());
  }
  if (node.family() != Family::view && node.op != Op::concat) return std::nullopt;
  std::vector<Value> operands;
  for (const Value& operand : node.operands) {
    const auto narrow = narrowed(operand, dtype);
    if (!narrow) return std::nullopt;
    operands.push_back(*narrow);
  }
  return value.graph().add(node.op, operands, node.attributes, {dtype, value.shape()});
}

}  // namespace

Graph narrow_products(const Graph& graph, bool multiplies_pairs) {
  return rewrite(graph, [&](const Node& node, std::vector<Value> operands) {
    std::optional<Value> product;
    if (node.op != Op::matmul || node.type().dtype != DType::f32) return product;
    Value& left = operands[0];
    Value& right = operands[1];
    for (const DType dtype : {DType::bf16, DType::f16}) {
      if (!is_half(right.dtype())) right = narrowed(right, dtype).value_or(right);
    }
    if (multiplies_pairs && right.dtype() == DType::bf16 && mod(left.size(-1), 2) == 0) {
      left = narrowed(left, DType::bf16).value_or(left);
    }
    return product = left.graph().add(Op::matmul, operands);
  });
}

}  // namespace tilestitch::ir
