#include "compiler/passes/partition.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/text.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"

namespace tilestitch::ir {
namespace {

bool communicates(const Node& node) {
  return node.op == Op::collective || node.op == Op::wait || node.has("communicates");
}

bool awaits(const Node& node) { return node.op == Op::wait || node.has("awaits"); }

bool uses_measured_size(const Node& node) {
  bool uses = false;
  const auto note = [&](const Sym& size) { uses |= node.graph->depends_on_data(size); };
  node.for_each_size(note);
  // A view of constant sizes may reach beyond an operand whose size was measured.
  if (node.family() == Family::view) std::ranges::for_each(node.operands[0].shape(), note);
  return uses;
}

/// Subgraphs have the even levels, and the runs of steps between them the odd ones.
/// A node takes the lowest level at which its operands are ready. But nothing moves
/// ahead of a collective, and no wait for one moves ahead of anything: the work between them hides
/// it.
std::multimap<int, const Node*> by_level(const Graph& graph) {
  std::multimap<int, const Node*> levels;
  std::vector<int> level_of(graph.value_count());
  int step_level = 1;
  int fence = 0;  // A measured size is safe to use only after the checks that follow it.
  int last_collective = 0;
  int highest = 0;
  for (const auto& node : graph.nodes()) {
    int level = awaits(*node) ? highest : last_collective;
    for (const Value& operand : node->operands) level = std::max(level, level_of[operand.id()]);
    if (uses_measured_size(*node)) level = std::max(level, fence);
    if (node->op == Op::update) {
      level = std::numeric_limits<int>::max();
    } else if (node->is_step()) {
      level = step_level = std::max(step_level, level | 1);
      if (node->op == Op::check || node->has("binds")) fence = level;
      if (communicates(*node)) last_collective = level;
    } else if (node->op == Op::input) {
      level = 0;
    } else {
      level += level % 2;
    }
    if (node->op != Op::update) highest = std::max(highest, level);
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

std::vector<Subgraph> subgraphs_of(const Graph& partitioned) {
  std::map<std::string_view, const Node*> last_of;
  for (const auto& node : partitioned.nodes()) {
    if (node->origin && node->op != Op::input) last_of[node->origin->name] = node.get();
  }
  std::vector<Subgraph> subgraphs(1);
  for (const auto& node : partitioned.nodes()) {
    if (node->is_step()) {
      subgraphs.emplace_back();
    } else if (node->op != Op::input) {
      subgraphs.back().nodes.push_back(node.get());
      if (node->origin && last_of[node->origin->name] == node.get()) {
        subgraphs.back().operators.push_back(*node->origin);
      }
    }
  }
  return subgraphs;
}

Graph extract(const Graph& partitioned, const Subgraph& subgraph) {
  const std::set<const Node*> inside(subgraph.nodes.begin(), subgraph.nodes.end());
  Rewriter rewriter(partitioned);
  Graph& target = rewriter.target();
  for (const Node* node : subgraph.nodes) {
    for (const Value& operand : node->operands) {
      if (inside.contains(operand.node) || rewriter[operand].node != nullptr) continue;
      rewriter.replace(operand, ops::input_for(target, operand));
    }
  }
  for (const Node* node : subgraph.nodes) rewriter.clone(*node);

  std::set<int> returned;
  const auto return_those_inside = [&](const std::vector<Value>& used) {
    for (const Value& value : used) {
      if (inside.contains(value.node) && returned.insert(value.id()).second) {
        target.outputs.push_back(rewriter[value]);
      }
    }
  };
  for (const auto& node : partitioned.nodes()) {
    if (!inside.contains(node.get())) return_those_inside(node->operands);
  }
  return_those_inside(partitioned.outputs);
  target.measured.clear();  // The steps before it have measured them.
  return std::move(target);
}

Refusals refuse_subgraphs(const Graph& graph, int min_ops,
                          const std::function<bool(const std::vector<Origin>&)>& accepts) {
  Refusals refusals;
  const Graph partitioned = partition(graph);
  for (const auto& [nodes, operators] : subgraphs_of(partitioned)) {
    if (operators.empty()) continue;
    const bool is_accepted = !accepts || accepts(operators);
    if (is_accepted && std::ssize(operators) >= min_ops) continue;
    for (const Origin& origin : operators) {
      refusals[origin.name] =
          is_accepted ? fmt::format("its subgraph has {} operator(s), and min_ops is {}",
                                    operators.size(), min_ops)
                      : "lower_subgraph refused its subgraph";
    }
  }
  return refusals;
}

std::vector<Break> breaks_of(const Graph& graph) {
  std::vector<Break> breaks;
  for (const auto& node : graph.nodes()) {
    for (const auto& [name, attribute] : node->attributes) {
      if (const auto* body = std::get_if<Body>(&attribute)) {
        std::ranges::move(breaks_of(**body), std::back_inserter(breaks));
      }
    }
    if (node->op != Op::external || communicates(*node)) continue;
    breaks.push_back({node->get<std::string>("name"),
                      node->has("reason") ? node->get<std::string>("reason") : "",
                      node->origin ? *node->origin : Origin{}});
  }
  return breaks;
}

std::string to_string(const Break& it) {
  const std::string where = it.origin.name.empty() ? "" : fmt::format(" ({})", it.origin);
  return fmt::format("{}: {}{}", it.op, it.reason, where);
}

}  // namespace tilestitch::ir
