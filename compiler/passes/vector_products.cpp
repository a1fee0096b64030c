#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// Whether each column of the matrices is a contiguous run of an input.
bool has_contiguous_columns(Value matrices) {
  const Value base = base_of(matrices);
  if (base.op() != Op::input) return false;
  const Shape batch = index_variables("b", take(matrices.shape(), all_axes(matrices.rank() - 2)));
  const auto layout = matrix_layout(matrices, batch, base, base.node->get<Shape>("strides"));
  return layout && layout->row_stride == 1;
}

}  // namespace

Graph vector_products_to_sums(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    const std::vector<Value> operands = rewriter[node->operands];
    const bool is_dots = node->op == Op::matmul &&
                         (node->value().size(-1) == 1 ||
                          (node->value().size(-2) == 1 && has_contiguous_columns(operands[1])));
    if (!is_dots) {
      rewriter.clone(*node);
      continue;
    }
    const Value terms = operands[0] * ops::transpose(operands[1], -1, -2);
    const Value sums = ops::reduce(Op::add, terms, {-1}, false);
    rewriter.replace(node->value(), ops::reshape(sums, node->type().shape));
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
