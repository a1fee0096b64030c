#include "frontends/cpp/partial_lowering.h"

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "compiler/passes/partition.h"
#include "compiler/passes/passes.h"

namespace tilestitch::detail {
namespace {

using ir::Op;

bool can_be_refused(const ir::Node& node) {
  return node.origin && (node.op == Op::call || (!node.is_step() && node.op != Op::copy));
}

std::vector<ir::Value> interpreted(const ir::Node& node, const std::string& reason,
                                   ir::Rewriter& rewriter, std::vector<Extern>& externs) {
  ir::Node alone = node;
  alone.operands.clear();  // They belong to a graph that will be gone.
  externs.emplace_back([alone](std::vector<Tensor> operands, Bindings symbols) {
    for (Tensor& operand : operands) operand = operand.clone();
    Host host;
    return interpret_any(alone, operands, symbols, host);
  });
  std::vector<Shape> strides;
  strides.reserve(node.results.size());
  for (const ir::Type& type : node.results) strides.push_back(contiguous_strides(type.shape));
  return ops::external(rewriter.target(), std::ssize(externs) - 1, describe(node).op, reason,
                       rewriter[node.operands], node.results, strides);
}

ir::Graph without(const ir::Graph& graph, const ir::Refusals& refusals,
                  std::vector<Extern>& externs) {
  ir::Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    const auto refusal = can_be_refused(*node) ? refusals.find(node->origin->name) : refusals.end();
    if (refusal == refusals.end()) {
      rewriter.clone(*node);
      continue;
    }
    rewriter.target().origin = node->origin;
    rewriter.replace(*node, interpreted(*node, refusal->second, rewriter, externs));
  }
  return rewriter.finish();
}

}  // namespace

ir::Graph leave_to_interpreter(const ir::Graph& graph, const Lowering& lowering, int min_ops,
                               std::vector<Extern>& externs) {
  ir::Refusals refusals;
  for (const auto& node : graph.nodes()) {
    if (lowering.lower_operator && can_be_refused(*node) &&
        !lowering.lower_operator(describe(*node))) {
      refusals[node->origin->name] = ir::kRefusedByUser;
    }
  }
  ir::Graph result = without(graph, refusals, externs);
  while (lowering.lower_subgraph || min_ops > 1) {
    const ir::Graph primitives = ir::remove_dead_code(ir::inline_calls(result));
    const std::size_t before = externs.size();
    result =
        without(result, refuse_subgraphs(primitives, min_ops, lowering.lower_subgraph), externs);
    if (externs.size() == before) break;
  }
  for (const auto& node : result.nodes()) {
    for (auto& [name, attribute] : node->attributes) {
      auto* body = std::get_if<ir::Body>(&attribute);
      if (body == nullptr || node->op == Op::call || is_ruled(node->op)) continue;
      *body = std::make_shared<const ir::Graph>(
          leave_to_interpreter(**body, lowering, min_ops, externs));
    }
  }
  return result;
}

}  // namespace tilestitch::detail
