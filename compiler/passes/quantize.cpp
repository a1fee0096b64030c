#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// As overlapping windows do. Each element would be quantised many times.
bool repeats_elements(Value matrix) {
  const auto count = [](Value it) {
    return element_count(it.shape()).evaluate(it.graph().symbols);
  };
  return count(matrix) > count(base_of(matrix));
}

}  // namespace

Graph quantize_products(const Graph& graph, const Target& target) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto quantize = [&](const Node& node,
                            const std::vector<Value>& operands) -> std::optional<Value> {
    if (node.op != Op::matmul || node.type().dtype != DType::f32 || node.value().rank() != 2 ||
        known[node.first_id] != BindingTime::at_call ||
        known[node.operands[1].id()] != BindingTime::with_weights ||
        !ops::quantizing_pays(operands[1].size(0), operands[1].size(1)) ||
        repeats_elements(operands[0])) {
      return std::nullopt;
    }
    const auto [integers, scales] =
        ops::quantize(ops::widen(operands[0]), int8_engine(target)->left);
    return ops::quantized_matmul(integers, ops::transpose(ops::widen(operands[1]), 0, 1), target) *
           scales;
  };
  return rewrite(graph, quantize);
}

}  // namespace tilestitch::ir
