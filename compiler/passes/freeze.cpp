#include "compiler/passes/freeze.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

bool is_static(const Node& node) {
  bool is_constant = !node.type().opaque;
  node.for_each_size([&](const Sym& size) { is_constant &= size.is_constant(); });
  return is_constant;
}

/// [..., depth, columns] becomes [..., panels, depth, width], the order in which a product reads
/// it.
Value into_panels(Value matrices, std::int64_t width) {
  const Sym panels = ceil_div(matrices.size(-1), width);
  Shape after(matrices.rank(), 0);
  after.back() = panels * width - matrices.size(-1);
  const Value padded = ops::pad(matrices, Shape(matrices.rank(), 0), after, 0.0);
  const Shape rows = take(matrices.shape(), all_axes(matrices.rank() - 1));
  return ops::transpose(ops::reshape(padded, concatenated(rows, {panels, width})), -2, -3);
}

/// Such a weight is read as it is, since an f32 copy would double the bytes to fetch.
bool is_widened_input(Value value) {
  return widens(base_of(value)) && stored_base_of(value).op() == Op::input;
}

bool is_broadcast(Value value) {
  return provably_at_most(element_count(base_of(value).shape()) + 1, element_count(value.shape()));
}

Graph pack_weights(const Graph& graph, const Target& target) {
  const std::vector<Known> known = find_known(graph);
  const auto pack = [&](const Node& node, const std::vector<Value>& operands) {
    if (node.op != Op::matmul || is_broadcast(node.operands[1]) ||
        is_widened_input(node.operands[1]) || known[node.first_id] != Known::at_call ||
        known[node.operands[1].id()] != Known::with_weights) {
      return std::optional<Value>();
    }
    const int width = target.panel_vectors() * target.lanes(bytes_of(node.type().dtype));
    const Value panels = into_panels(operands[1], width);
    return std::optional(
        panels.graph().add(Op::packed_matmul, {operands[0], panels}, {}, node.type()));
  };
  return remove_dead_code(merge_common_subexpressions(rewrite(graph, pack)));
}

Value permuted_or_base(Value value) {
  while (value.node->family() == Family::view && value.op() != Op::permute)
    value = value.node->operands[0];
  return value;
}

/// The values to compute once. Views stay in the main graph, unless vectors would read across them.
std::vector<Value> find_prepared(const Graph& graph, const std::vector<Known>& known) {
  std::vector<Value> prepared;
  std::vector<bool> chosen(graph.value_count());
  const auto choose = [&](Value value) {
    if (known[value.id()] != Known::with_weights || value.op() == Op::input) return;
    if (!chosen[value.id()]) prepared.push_back(value);
    chosen[value.id()] = true;
  };
  for (const auto& node : graph.nodes()) {
    if (!node->is_step() && known[node->first_id] != Known::at_call) continue;
    for (const Value& operand : node->operands) {
      const bool is_panels = node->op == Op::packed_matmul && &operand == &node->operands.back();
      if (node->op == Op::matmul && is_widened_input(operand) && operand != node->operands[0])
        continue;
      const bool is_turned = node->family() == Family::elementwise;
      choose(is_panels ? operand : is_turned ? permuted_or_base(operand) : base_of(operand));
    }
  }
  return prepared;
}

Graph main_graph(const Graph& graph, const std::vector<Value>& prepared) {
  Rewriter rewriter(graph);
  for (const Value& input : graph.inputs()) rewriter.clone(*input.node);
  for (const Value& value : prepared) {
    rewriter.replace(
        value, ops::input(rewriter.target(), value.type(), contiguous_strides(value.shape())));
  }
  for (const auto& node : graph.nodes()) {
    if (node->is_step() || rewriter[node->value()].node == nullptr) rewriter.clone(*node);
  }
  return remove_dead_code(rewriter.finish());
}

}  // namespace

std::vector<Known> find_known(const Graph& graph) {
  std::vector<bool> is_updated(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::update) is_updated[node->operands[0].id()] = true;
  }
  std::vector<Known> known(graph.value_count(), Known::at_call);
  for (const auto& node : graph.nodes()) {
    if (node->is_step() || node->op == Op::copy || !is_static(*node)) continue;
    Known when = Known::always;
    if (node->op == Op::input) {
      const bool stays = node->has("weight") && !is_updated[node->first_id];
      when = stays ? Known::with_weights : Known::at_call;
    }
    for (const Value& operand : node->operands) when = std::max(when, known[operand.id()]);
    known[node->first_id] = when;
  }
  return known;
}

FrozenGraph freeze(const Graph& graph, const Target& target) {
  const Graph packed = pack_weights(graph, target);
  const std::vector<Value> prepared = find_prepared(packed, find_known(packed));
  FrozenGraph frozen{.main = main_graph(packed, prepared)};

  const std::vector<bool> needed = find_used(packed, prepared);
  Rewriter rewriter(packed);
  for (const auto& node : packed.nodes()) {
    if (!node->is_step() && needed[node->first_id]) rewriter.clone(*node);
  }
  for (int i = 0; i < std::ssize(packed.inputs()); ++i) {
    if (needed[packed.inputs()[i].id()]) frozen.weights.push_back(i);
  }
  frozen.preparation = rewriter.finish();
  frozen.preparation.outputs = rewriter[prepared];
  return frozen;
}

}  // namespace tilestitch::ir
