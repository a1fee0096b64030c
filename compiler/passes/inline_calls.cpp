#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {

Graph inline_calls(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op != Op::call) {
      rewriter.clone_with_bodies(*node, inline_calls);
      continue;
    }
    rewriter.target().origin = node->origin;
    rewriter.replace(
        *node, inline_body(*node->get<Body>("body"), rewriter.target(), rewriter[node->operands]));
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
