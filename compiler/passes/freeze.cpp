#include "compiler/passes/freeze.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/views.h"
#include "compiler/passes/bodies.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

bool is_static(const Node& node) {
  bool is_constant = !node.type().opaque;
  node.for_each_size([&](const Sym& size) { is_constant &= size.is_constant(); });
  return is_constant;
}

/// What to keep of a value. Views stay in the main graph, unless vectors would read across them,
/// and so does widening, since an f32 copy would double the bytes to fetch.
Value to_keep(Value value, bool is_read_by_vectors, bool is_right_factor) {
  while (widens(value) || value.node->family() == Family::view) {
    // No strides describe a convolution's reordered weights, so every call would copy them.
    if (is_right_factor && value.op() == Op::reshape &&
        value.node->operands[0].op() == Op::permute &&
        value.rank() < value.node->operands[0].rank() && !is_broadcast(value))
      break;
    if (is_read_by_vectors && value.op() == Op::permute) break;
    // A product widens only the bytes that are in panels.
    if (!is_read_by_vectors && value.node->operands[0].dtype() == DType::i8 && widens(value)) break;
    value = value.node->operands[0];
  }
  return value;
}

/// What decoding needs beside the bytes. A slice counts as a value of its own, so that scales and
/// offsets that are interleaved get parted.
std::vector<Value> parameters_of(Value decoded) {
  std::vector<Value> parameters;
  for (; decoded.op() != Op::input; decoded = decoded.node->operands[0]) {
    if (decoded.node->operands.size() < 2) continue;
    Value parameter = decoded.node->operands[1];
    while (parameter.op() == Op::broadcast || parameter.op() == Op::reshape)
      parameter = parameter.node->operands[0];
    parameters.push_back(parameter);
  }
  return parameters;
}

/// The values to compute once.
std::vector<Value> find_prepared(const Graph& graph, const std::vector<BindingTime>& known) {
  std::vector<Value> prepared;
  std::vector<bool> chosen(graph.value_count());
  const auto choose = [&](Value value) {
    if (known[value.id()] != BindingTime::with_weights || value.op() == Op::input) return;
    if (!chosen[value.id()]) prepared.push_back(value);
    chosen[value.id()] = true;
  };
  for (const auto& node : graph.nodes()) {
    if (!node->is_step() && known[node->first_id] != BindingTime::at_call) continue;
    for (const Value& operand : node->operands) {
      // For one use of each element, decoding bytes takes less time than fetching floats.
      if (node->family() == Family::elementwise && !is_broadcast(operand) &&
          known[operand.id()] == BindingTime::with_weights && ops::is_decoded(operand)) {
        std::ranges::for_each(parameters_of(operand), choose);
        continue;
      }
      if (node->has_panels() && &operand == &node->operands[1]) {
        choose(all_panels_of(operand));
      } else if (runs_bodies(*node) && !is_broadcast(operand)) {
        choose(operand);
      } else {
        choose(to_keep(operand, node->family() == Family::elementwise,
                       node->op == Op::matmul && &operand == &node->operands.back()));
      }
    }
  }
  return prepared;
}

/// Puts the values that share a weight together.
std::map<int, std::vector<Value>> by_weights(const Graph& graph, const std::vector<Value>& prepared,
                                             const std::vector<BindingTime>& known) {
  std::vector<int> leaders(graph.value_count());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](int id) {
    while (leaders[id] != id) id = leaders[id] = leaders[leaders[id]];
    return id;
  };
  const std::vector<bool> needed = find_used(graph, prepared);
  for (const auto& node : graph.nodes()) {
    if (node->is_step() || !needed[node->first_id]) continue;
    for (const Value& operand : node->operands) {
      if (known[operand.id()] != BindingTime::with_weights) continue;
      leaders[leader_of(operand.id())] = leader_of(node->first_id);
    }
  }
  std::map<int, std::vector<Value>> sets;
  for (const Value& value : prepared) sets[leader_of(value.id())].push_back(value);
  // Graphs that use them in different orders then still share a recipe.
  for (auto& [leader, values] : sets) std::ranges::sort(values, {}, &Value::id);
  return sets;
}

Preparation preparation_of(const Graph& graph, const std::vector<Value>& outputs) {
  std::map<int, Value> needed;
  for (std::vector<Value> open = outputs; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (!needed.emplace(value.id(), value).second) continue;
    open.insert(open.end(), value.node->operands.begin(), value.node->operands.end());
  }
  Preparation preparation;
  const auto images = [&](std::vector<Value> values) {
    for (Value& value : values) value = needed[value.id()];
    return values;
  };
  for (auto& [id, value] : needed) {
    const Node& node = *value.node;
    Attributes attributes = node.attributes;
    attributes.erase("name");
    if (node.op == Op::input) preparation.weights.push_back(graph.position_of(value));
    value = preparation.graph.add(node.op, images(node.operands), attributes, node.type());
  }
  preparation.graph.outputs = images(outputs);
  return preparation;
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

std::vector<BindingTime> find_binding_times(const Graph& graph) {
  std::vector<BindingTime> known(graph.value_count(), BindingTime::at_call);
  for (const auto& node : graph.nodes()) {
    if (node->is_step() || node->op == Op::copy || !is_static(*node)) continue;
    BindingTime when = BindingTime::always;
    if (node->op == Op::input) {
      const bool stays =
          node->has("weight") && !graph.updated_inputs().contains(graph.position_of(node->value()));
      when = stays ? BindingTime::with_weights : BindingTime::at_call;
    }
    for (const Value& operand : node->operands) when = std::max(when, known[operand.id()]);
    known[node->first_id] = when;
  }
  return known;
}

FrozenGraph freeze(const Graph& graph) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  FrozenGraph frozen;
  std::vector<Value> prepared;
  for (const auto& [leader, values] : by_weights(graph, find_prepared(graph, known), known)) {
    frozen.preparations.push_back(preparation_of(graph, values));
    prepared.insert(prepared.end(), values.begin(), values.end());
  }
  frozen.main = main_graph(graph, prepared);
  return frozen;
}

}  // namespace tilestitch::ir
