#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// Whether each column of the matrices is a contiguous run of an input, in any dtype.
bool has_contiguous_columns(Value matrices) {
  Value base = base_of(matrices);
  while (base.op() == Op::cast) base = base_of(base.node->operands[0]);
  if (base.op() != Op::input) return false;
  const Shape batch = index_variables("b", take(matrices.shape(), all_axes(matrices.rank() - 2)));
  const auto layout = matrix_layout(matrices, batch, base, base.node->get<Shape>("strides"));
  return layout && layout->row_stride == 1;
}

std::optional<Value> as_sums(const Node& node, const std::vector<Value>& operands) {
  if (node.op != Op::matmul) return std::nullopt;
  const bool is_dots = node.value().size(-1) == 1 ||
                       (node.value().size(-2) == 1 &&
                        (has_contiguous_columns(operands[1]) || ops::is_decoded(operands[1])));
  if (!is_dots) return std::nullopt;
  const Value terms = ops::widen(operands[0]) * ops::transpose(ops::widen(operands[1]), -1, -2);
  return ops::reshape(ops::reduce(Op::add, terms, {-1}, false), node.type().shape);
}

}  // namespace

Graph vector_products_to_sums(const Graph& graph) { return rewrite(graph, as_sums); }

}  // namespace tilestitch::ir
