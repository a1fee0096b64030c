#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// The one matrix that a whole batch consists of, if it does.
std::optional<Value> shared_matrix(Value matrices) {
  if (matrices.rank() == 2) return matrices;
  const Value base = base_of(matrices);
  const Shape batch = index_variables("b", take(matrices.shape(), all_axes(matrices.rank() - 2)));
  const auto layout = matrix_layout(matrices, batch, base, contiguous_strides(base.shape()));
  if (!layout || !layout->offset.is_constant() || !layout->row_stride.is_constant() ||
      !layout->column_stride.is_constant())
    return std::nullopt;
  return ops::strided(base, {matrices.size(-2), matrices.size(-1)},
                      {layout->row_stride, layout->column_stride}, layout->offset);
}

/// Whether rows overlap and are each made of several runs, as an image's windows are. Collecting
/// them would take longer than the product.
bool repeats_scattered_elements(Value rows) {
  const auto count = [](Value it) {
    return element_count(it.shape()).evaluate(it.graph().symbols);
  };
  const bool joins_runs = rows.op() == Op::reshape && rows.node->operands[0].rank() > 0 &&
                          rows.node->operands[0].size(-1) != rows.size(-1);
  return joins_runs && count(rows) > count(base_of(rows));
}

std::optional<Value> quantized_product(Value x, Value weights, const Target& target) {
  if (!ops::quantizing_pays(weights.size(-2), weights.size(-1)) || repeats_scattered_elements(x))
    return std::nullopt;
  const auto weight = shared_matrix(weights);
  if (!weight) return std::nullopt;
  const Shape rows = take(x.shape(), all_axes(x.rank() - 1));
  const auto [integers, scales] = ops::quantize(
      ops::reshape(ops::widen(x), {element_count(rows), x.size(-1)}), int8_engine(target)->left);
  const Value product =
      ops::quantized_matmul(integers, ops::transpose(ops::widen(*weight), 0, 1), target);
  return ops::reshape(product * scales, concatenated(rows, {weights.size(-1)}));
}

Value transposed(Value matrices) { return ops::transpose(matrices, -1, -2); }

}  // namespace

Graph quantize_products(const Graph& graph, const Target& target) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto quantize = [&](const Node& node,
                            const std::vector<Value>& operands) -> std::optional<Value> {
    if (node.op != Op::matmul || node.type().dtype != DType::f32) return std::nullopt;
    const auto are_bound = [&](int activation, int weight) {
      const Value matrices = node.operands[weight];
      // A broadcast over a batch of symbolic size is only known at the call.
      return known[node.operands[activation].id()] == BindingTime::at_call &&
             known[(matrices.rank() == 2 ? matrices : base_of(matrices)).id()] ==
                 BindingTime::with_weights;
    };
    if (are_bound(0, 1)) return quantized_product(operands[0], operands[1], target);
    if (!are_bound(1, 0)) return std::nullopt;
    const auto product =
        quantized_product(transposed(operands[1]), transposed(operands[0]), target);
    return product ? std::optional(transposed(*product)) : std::nullopt;
  };
  return rewrite(graph, quantize);
}

}  // namespace tilestitch::ir
