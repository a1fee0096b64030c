#include "compiler/passes/partition.h"

#include <algorithm>
#include <map>

#include "compiler/ir/rewriter.h"

namespace tilestitch::ir {
namespace {

/// Subgraphs have the even levels, and the runs of extern nodes between them the odd ones.
/// A node takes the lowest level at which its operands are ready.
std::multimap<int, const Node*> by_level(const Graph& graph) {
  std::multimap<int, const Node*> levels;
  std::vector<int> level_of(graph.value_count());
  int extern_level = 1;
  for (const auto& node : graph.nodes()) {
    int level = 0;
    for (const Value& operand : node->operands) level = std::max(level, level_of[operand.id()]);
    if (node->op == Op::external) {
      level = extern_level = std::max(extern_level, level | 1);
    } else {
      level += level % 2;
    }
    for (const Value& result : node->values()) level_of[result.id()] = level;
    levels.emplace(level, node.get());
  }
  return levels;
}

}  // namespace

Graph partition(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const auto& [level, node] : by_level(graph)) rewriter.clone(*node);
  return rewriter.finish();
}

std::vector<Break> breaks_of(const Graph& graph) {
  std::vector<Break> breaks;
  for (const auto& node : graph.nodes()) {
    if (node->op != Op::external) continue;
    breaks.push_back({node->get<std::string>("name"),
                      node->has("reason") ? node->get<std::string>("reason") : ""});
  }
  return breaks;
}

}  // namespace tilestitch::ir
