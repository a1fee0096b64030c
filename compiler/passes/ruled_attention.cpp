#include "compiler/ops/ruled_attention.h"

#include <algorithm>
#include <bit>
#include <set>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/text.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// Each part has a gradient of all the queries to write, so there are no more than threads may
/// need. It does not follow the thread count, so that the result does not either.
std::int64_t parts_of_backward(const Node& node) {
  constexpr std::int64_t kEnoughTasks = 16;
  constexpr std::int64_t kMostParts = 8;
  constexpr std::int64_t kFewestTurns = 2;
  const Value keys = node.operands[1];
  const auto typical = [&](const Sym& size) { return size.evaluate(node.graph->symbols); };
  const std::int64_t problems =
      typical(element_count(take(keys.shape(), all_axes(keys.rank() - 2))));
  const std::int64_t parts = std::min(kEnoughTasks / std::max<std::int64_t>(problems, 1),
                                      typical(keys.size(-2)) / (kFewestTurns * kKeysOfTurn));
  return std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(parts, 1, kMostParts)));
}

std::optional<Value> backward_in_parts(const Node& node, const std::vector<Value>& operands) {
  const std::int64_t parts = parts_of_backward(node);
  if (parts == 1 || node.integer("parts") != 1) return std::nullopt;
  Attributes attributes = node.attributes;
  attributes["parts"] = Sym(parts);
  const Value stack = operands[0].graph().add(node.op, operands, attributes);
  const Sym& queries = operands[0].size(-2);
  const Sym& keys = operands[1].size(-2);
  Value sum = ops::slice(stack, -2, 0, queries);
  for (std::int64_t part = 1; part < parts; ++part)
    sum = sum + ops::slice(stack, -2, queries * part, queries);
  return ops::concat({sum, ops::slice(stack, -2, queries * parts, keys),
                      ops::slice(stack, -2, queries * parts + keys, keys)},
                     -2);
}

/// The same attention with `lse`, as a text.
std::string twin_of(Node attention) {
  attention.attributes["lse"] = Sym(1);
  attention.results.clear();
  return definition_of(attention);
}

}  // namespace

Graph decompose_ruled_attention(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const std::vector<Value>& operands) {
    return is_ruled(node.op) ? std::optional(ops::with_whole_scores(node, operands)) : std::nullopt;
  });
}

Graph plan_ruled_attention(const Graph& graph, const Target& target) {
  std::set<std::string> with_lse;
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::attention && node->has("lse")) with_lse.insert(twin_of(*node));
  }
  const bool has_kernels = backend_of(target).passes.has_ruled_attention;
  const auto plan = [&](const Node& node,
                        const std::vector<Value>& operands) -> std::optional<Value> {
    if (is_ruled(node.op) && !has_kernels) return ops::with_whole_scores(node, operands);
    if (node.op == Op::attention_backward) return backward_in_parts(node, operands);
    if (node.op != Op::attention || node.has("lse") || !with_lse.contains(twin_of(node)))
      return std::nullopt;
    Attributes attributes = node.attributes;
    attributes["lse"] = Sym(1);
    return ops::apart_from_lse(operands[0].graph().add(node.op, operands, attributes)).first;
  };
  return rewrite(graph, plan);
}

}  // namespace tilestitch::ir
