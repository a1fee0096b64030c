#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

std::vector<Value> held_by_host(std::vector<Value> values) {
  for (Value& value : values) {
    if (value.op() == Op::input || value.op() == Op::external || value.op() == Op::copy) continue;
    value = ops::copy(value, contiguous_strides(value.shape()));
  }
  return values;
}

}  // namespace

Graph copy_for_host(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    const std::vector<Value> operands = rewriter[node->operands];
    rewriter.clone(*node, node->op == Op::external ? held_by_host(operands) : operands);
  }
  Graph result = rewriter.finish();
  result.outputs = held_by_host(result.outputs);
  return result;
}

}  // namespace tilestitch::ir
