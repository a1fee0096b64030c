#include "compiler/ops/ruled_attention.h"

#include <algorithm>
#include <bit>
#include <set>
#include <span>

#include "base/logging.h"
#include "base/text.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/text.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"
#include "compiler/passes/narrow_products.h"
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
  const std::int64_t problems = typical(element_count(batch_of(keys)));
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

/// For kernels that compute in f32 or f64, of which only the backward pass widens its operands.
std::optional<Value> for_vectors(const Node& node, std::vector<Value> operands) {
  if (node.has("gain")) return ops::with_whole_scores(node, operands);
  if (node.op == Op::attention_backward) return backward_in_parts(node, operands);
  for (Value& factor : std::span(operands).first(3)) factor = ops::widen(factor);
  return operands[0].graph().add(node.op, operands, node.attributes);
}

/// Tensor cores round the weights like the other factors. So the forward pass stays in f32 if its
/// result does, and the backward pass if its cotangent comes as one.
Value for_tensor_cores(const Node& node, std::vector<Value> operands, bool is_precise,
                       const PassPolicy& policy) {
  const bool is_backward = node.op == Op::attention_backward;
  const auto factors = std::span(operands).first(is_backward ? 4 : 3);
  std::vector<Value> narrow(factors.size());
  std::ranges::transform(factors, narrow.begin(), as_narrow_as_can_be);
  if (std::ranges::count(narrow, narrow[0].dtype(), &Value::dtype) == std::ssize(narrow) &&
      (is_backward || !is_precise)) {
    std::ranges::copy(narrow, factors.begin());
  } else {
    for (Value& factor : factors) factor = ops::widen(factor);
  }
  const auto fits = [&](Value it) { return policy.takes_on_tensor_cores(it.size(-1), it.dtype()); };
  if (!std::ranges::all_of(factors, fits) || (is_backward && node.integer("parts") != 1)) {
    warn_once(
        "attention with whole scores",
        fmt::format("no GPU kernel takes {} of {} and {}, so it holds the whole matrix of scores",
                    info(node.op).name, operands[0].type(), operands[2].type()),
        nullptr);
    return ops::with_whole_scores(node, operands);
  }
  return operands[0].graph().add(node.op, operands, node.attributes);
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
  const PassPolicy& policy = backend_of(target).passes;
  const std::vector<bool> is_precise = find_precise(graph);
  const auto plan = [&](const Node& node,
                        const std::vector<Value>& operands) -> std::optional<Value> {
    if (is_ruled(node.op)) {
      if (!policy.has_ruled_attention) return ops::with_whole_scores(node, operands);
      if (policy.tensor_core_head_bytes == 0) return for_vectors(node, operands);
      return for_tensor_cores(node, operands, is_precise[node.first_id], policy);
    }
    if (node.op != Op::attention || node.has("lse") || !with_lse.contains(twin_of(node)))
      return std::nullopt;
    Attributes attributes = node.attributes;
    attributes["lse"] = Sym(1);
    return ops::apart_from_lse(operands[0].graph().add(node.op, operands, attributes)).first;
  };
  return rewrite(graph, plan);
}

}  // namespace tilestitch::ir
