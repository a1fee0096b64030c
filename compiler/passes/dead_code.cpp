#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {

std::vector<bool> find_used(const Graph& graph, const std::vector<Value>& wanted) {
  std::vector<bool> used(graph.value_count());
  for (const Value& value : wanted) used[value.id()] = true;
  for (auto i = std::ssize(graph.nodes()) - 1; i >= 0; --i) {
    const Node& node = *graph.nodes()[i];
    if (node.is_step() || !used[node.first_id]) continue;
    for (const Value& operand : node.operands) used[operand.id()] = true;
  }
  return used;
}

Graph remove_dead_code(const Graph& graph) {
  std::vector<Value> wanted = graph.outputs;
  for (const auto& node : graph.nodes()) {
    if (!node->is_step()) continue;
    wanted.insert(wanted.end(), node->operands.begin(), node->operands.end());
  }
  const std::vector<bool> used = find_used(graph, wanted);
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::input || node->is_step() || used[node->first_id]) {
      rewriter.clone(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
