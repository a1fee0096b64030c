#include "tests/fuzz/shrink.h"

#include <set>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "compiler/passes/passes.h"

namespace tilestitch::test {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;

/// A copy in which `change` adds what stands for the one node, if anything does.
Graph edited(const Graph& graph, const Node* one,
             const std::function<void(ir::Rewriter&)>& change) {
  ir::Rewriter rewriter(graph);
  for (const auto& node : graph.nodes())
    node.get() == one ? change(rewriter) : rewriter.clone(*node);
  return ir::remove_dead_code(rewriter.finish());
}

Graph with_outputs(const Graph& graph, const std::vector<Value>& outputs) {
  ir::Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) rewriter.clone(*node);
  rewriter.target().outputs = rewriter[outputs];
  return ir::remove_dead_code(rewriter.target());
}

Graph without_unused_inputs(const Graph& graph) {
  std::set<int> used;
  for (const Value& output : graph.outputs) used.insert(output.id());
  for (const auto& node : graph.nodes()) {
    for (const Value& operand : node->operands) used.insert(operand.id());
  }
  ir::Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op != Op::input || used.contains(node->first_id)) rewriter.clone(*node);
  }
  return rewriter.finish();
}

/// Roughly the boldest first.
std::vector<std::function<Graph()>> simplifications_of(const Graph& graph) {
  std::vector<std::function<Graph()>> all;
  for (const auto& node : graph.nodes()) {
    if (!node->is_step() && !node->operands.empty())
      all.emplace_back([&] { return with_outputs(graph, {node->value()}); });
  }
  for (auto it = graph.nodes().rbegin(); it != graph.nodes().rend(); ++it) {
    const Node* node = it->get();
    const auto add = [&](const std::function<void(ir::Rewriter&)>& change) {
      all.emplace_back([&graph, node, change] { return edited(graph, node, change); });
    };
    if (node->op == Op::update) add([](ir::Rewriter& /*rewriter*/) {});
    if (node->is_step() || node->operands.empty()) continue;
    add([node](ir::Rewriter& rewriter) {
      rewriter.replace(node->value(), ops::input(rewriter.target(), node->type(),
                                                 contiguous_strides(node->type().shape)));
    });
    for (const Value operand : node->operands) {
      if (operand.type() == node->type())
        add([=](ir::Rewriter& rewriter) { rewriter.replace(node->value(), rewriter[operand]); });
    }
  }
  all.emplace_back([&] { return without_unused_inputs(graph); });
  return all;
}

auto size_of(const Graph& graph) {
  const auto computed = graph.nodes().size() - graph.inputs().size();
  return std::tuple(computed, graph.outputs.size(), graph.inputs().size());
}

}  // namespace

Graph shrink(Graph graph, const std::function<bool(const Graph&)>& fails) {
  for (bool has_shrunk = true; std::exchange(has_shrunk, false);) {
    for (const auto& simplify : simplifications_of(graph)) {
      Graph smaller = simplify();
      if (size_of(smaller) >= size_of(graph) || !fails(smaller)) continue;
      graph = std::move(smaller);
      has_shrunk = true;
      break;
    }
  }
  return graph;
}

}  // namespace tilestitch::test
