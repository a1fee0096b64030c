#include <unordered_map>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/text.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {

Graph merge_common_subexpressions(const Graph& graph) {
  Rewriter rewriter(graph);
  std::unordered_map<std::string, Value> known;
  for (const auto& node : graph.nodes()) {
    // Two copies are two pieces of memory, which the caller may write to separately.
    if (node->op == Op::input || node->op == Op::copy || node->is_step()) {
      rewriter.clone(*node);
      continue;
    }
    Node mapped = *node;
    mapped.operands = rewriter[node->operands];
    const auto [entry, is_new] = known.try_emplace(definition_of(mapped));
    if (is_new) {
      rewriter.clone(*node);
      entry->second = rewriter[node->value()];
    }
    rewriter.replace(node->value(), entry->second);
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
