#include "compiler/passes/quantize.h"

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// The one matrix that a whole batch consists of, if it does.
std::optional<Value> shared_matrix(Value matrices) {
  if (matrices.rank() == 2) return matrices;
  const Value base = base_of(matrices);
  const Shape batch = index_variables("b", batch_of(matrices));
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
  const bool joins_runs = rows.op() == Op::reshape && rows.node->operands[0].rank() > 0 &&
                          rows.node->operands[0].size(-1) != rows.size(-1);
  return joins_runs && typical_elements(rows) > typical_elements(base_of(rows));
}

std::optional<Value> quantized_product(Value x, Value weights, Precision precision,
                                       const Target& target) {
  const auto weight = shared_matrix(weights);
  if (!weight) return std::nullopt;
  const Shape rows = take(x.shape(), all_axes(x.rank() - 1));
  const auto [integers, scales] = ops::quantize(
      ops::reshape(ops::widen(x), {element_count(rows), x.size(-1)}), int8_engine(target)->left);
  const Value product = ops::quantized_matmul(
      integers, ops::weights_as_integers(ops::transpose(ops::widen(*weight), 0, 1), precision),
      target);
  return ops::reshape(product * scales, concatenated(rows, {weights.size(-1)}));
}

Value transposed(Value matrices) { return ops::transpose(matrices, -1, -2); }

/// Whether a gather takes whole rows from a matrix.
bool takes_rows(const std::vector<Value>& operands) {
  if (operands.size() != 3) return false;
  const Value rows = operands[1];
  const Value columns = operands[2];
  const Value counter = base_of(columns);
  const Shape index = index_variables("i", columns.shape());
  return rows.op() == Op::broadcast && rows.node->operands[0].size(-1) == 1 &&
         counter.op() == Op::iota && counter.shape() == Shape{operands[0].size(1)} &&
         columns.size(-1) == counter.size(0) &&
         offset_in(counter, {1}, columns, index) == index.back();
}

/// Only the rows that are looked up become floats again.
Value quantized_lookup(const Node& gather, const std::vector<Value>& operands,
                       Precision precision) {
  const Value table = operands[0];
  const Value rows = ops::slice(operands[1], -1, 0, 1);
  const auto look_up = [&](Value matrix) {
    return ops::index(matrix, {ops::reshape(rows, {element_count(rows.shape())})},
                      gather.has("wrap"));
  };
  const auto [codes, scales] = ops::weights_as_integers(ops::widen(table), precision);
  const Value found =
      ops::slice(ops::dequantize({look_up(codes), look_up(scales)}), 1, 0, table.size(1));
  return ops::cast(ops::reshape(found, gather.type().shape), table.dtype());
}

}  // namespace

bool quantizing_product_pays(Value x, Value weights) {
  return ops::quantizing_pays(weights.size(-2), weights.size(-1)) && !repeats_scattered_elements(x);
}

std::optional<int> operand_to_quantize(const Node& node, const std::vector<BindingTime>& known) {
  const std::vector<Value>& operands = node.operands;
  const auto are_bound = [&](int activation, int weight) {
    const Value matrices = operands[weight];
    // A broadcast over a batch of symbolic size is only known at the call.
    return known[operands[activation].id()] == BindingTime::at_call &&
           known[(matrices.rank() <= 2 ? matrices : base_of(matrices)).id()] ==
               BindingTime::with_weights;
  };
  if (node.op == Op::gather && takes_rows(operands) && are_bound(1, 0) &&
      (ops::is_stored_quantized(operands[0]) ||
       (node.has("embedding") && ops::quantizing_table_pays(operands[0].type()))))
    return 0;
  if (node.op != Op::matmul || node.type().dtype != DType::f32) return std::nullopt;
  if (are_bound(0, 1) && quantizing_product_pays(operands[0], operands[1])) return 1;
  if (are_bound(1, 0) && ops::quantizing_pays(operands[0].size(-1), operands[0].size(-2))) return 0;
  return std::nullopt;
}

Graph quantize_weights(const Graph& graph, Precision precision, const Target& target) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  const bool has_engine = int8_engine(target) != nullptr;
  const auto quantize = [&](const Node& node,
                            const std::vector<Value>& operands) -> std::optional<Value> {
    const auto weights = operand_to_quantize(node, known);
    if (!weights || !(quantizes(precision) || ops::is_stored_quantized(operands[*weights])))
      return std::nullopt;
    if (node.op == Op::gather) return quantized_lookup(node, operands, precision);
    if (!has_engine) return std::nullopt;
    if (weights == 1) return quantized_product(operands[0], operands[1], precision, target);
    const auto product =
        quantized_product(transposed(operands[1]), transposed(operands[0]), precision, target);
    return product ? std::optional(transposed(*product)) : std::nullopt;
  };
  const auto spell_out = [](const Node& node, const std::vector<Value>& operands) {
    return node.op == Op::dequantize ? std::optional(ops::dequantize({operands[0], operands[1]}))
                                     : std::nullopt;
  };
  Graph result = rewrite(remove_dead_code(rewrite(graph, quantize)), spell_out);
  // A CPU without an engine is an old one, which rotates by a product.
  return has_engine ? std::move(result) : ops::decompose(result);
}

}  // namespace tilestitch::ir
