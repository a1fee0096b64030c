#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/passes/bodies.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// Whether each column of the matrices is a contiguous run of an input, in any dtype.
bool has_contiguous_columns(Value matrices) {
  Value base = base_of(matrices);
  while (base.op() == Op::cast) base = base_of(base.node->operands[0]);
  if (base.op() != Op::input) return false;
  const auto layout = matrix_layout(matrices, base);
  return layout && layout->row_stride == 1;
}

std::optional<Value> as_sums(const Node& node, const std::vector<Value>& operands) {
  const bool is_dots = node.value().size(-1) == 1 ||
                       (node.value().size(-2) == 1 &&
                        (has_contiguous_columns(operands[1]) || ops::is_decoded(operands[1])));
  if (!is_dots) return std::nullopt;
  const Value terms = ops::widen(operands[0]) * ops::transpose(ops::widen(operands[1]), -1, -2);
  return ops::reshape(ops::reduce(Op::add, terms, {-1}, false), node.type().shape);
}

/// Products stay if their weights are packed beforehand, and `pays` holds for those.
Graph to_sums(const Graph& graph, const Target& target, const std::function<bool(Value)>& pays) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto gets_panels = [&](Value weights) {
    return backend_of(target).passes.packs_floats && weights.rank() == 2 &&
           known[weights.id()] == BindingTime::with_weights && !ops::is_decoded(weights) &&
           pays(weights);
  };
  return rewrite(graph, [&](const Node& node, const std::vector<Value>& operands) {
    return node.op != Op::matmul || gets_panels(node.operands[1]) ? std::nullopt
                                                                  : as_sums(node, operands);
  });
}

}  // namespace

Graph vector_products_to_sums(const Graph& graph, const PassOptions& options,
                              const Target& target) {
  return to_sums(graph, target, [&](Value weights) {
    return options.freezes &&
           provably_at_most(kShortestStreamedSide, min(weights.size(0), weights.size(1)));
  });
}

Graph vector_products_in_loop(const Graph& body, const Target& target) {
  return to_sums(body, target, [](Value weights) { return weights.size(1) != 1; });
}

}  // namespace tilestitch::ir
