#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {

Graph inline_calls(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& target = rewriter.target();
  for (const auto& node : graph.nodes()) {
    Attributes attributes = node->attributes;
    target.origin = node->origin;
    if (node->op == Op::call) {
      rewriter.replace(*node,
                       inline_body(*node->get<Body>("body"), target, rewriter[node->operands]));
      continue;
    }
    for (auto& [name, attribute] : attributes) {
      if (auto* body = std::get_if<Body>(&attribute)) {
        *body = std::make_shared<const Graph>(inline_calls(**body));
      }
    }
    const Node& copy =
        target.add_node(node->op, rewriter[node->operands], std::move(attributes), node->results);
    rewriter.replace(*node, copy.values());
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
