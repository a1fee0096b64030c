#include "compiler/ops/recurrence.h"

#include <ranges>

#include "base/check.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// x is rounded to the dtype of the weights, which an engine for 16 bits needs. The sums are not.
Value weighted(Value x, Value weights) {
  return matmul(widen(cast(x, weights.dtype())), widen(weights));
}

std::vector<Value> gates_in(Value all, const Sym& hidden, std::int64_t axis = -1) {
  std::vector<Value> gates;
  for (Sym start = 0; start != all.size(axis); start += hidden)
    gates.push_back(slice(all, axis, start, hidden));
  return gates;
}

/// Each gate is looked up by itself, since a value that they all read would take a kernel.
std::vector<Value> gates_of_step(CountedLoop& loop, Value sequence, const Sym& hidden) {
  std::vector<Value> gates = gates_in(loop.read(sequence), hidden);
  for (Value& it : gates) it = widen(index(it, {loop.position()}, false));
  return gates;
}

std::vector<Value> with_bias(CountedLoop& loop, const Recurrence& layer,
                             std::vector<Value> products) {
  if (!layer.bias) return products;
  const std::vector<Value> biases = gates_in(widen(loop.read(*layer.bias)), products[0].size(1));
  for (std::size_t i = 0; i < products.size(); ++i) products[i] = products[i] + biases[i];
  return products;
}

std::vector<Value> read_widened(CountedLoop& loop, std::vector<Value> states) {
  for (Value& it : states) it = loop.read(widen(it));
  return states;
}

Value of_all_steps(Value sequence) {
  return reshape(sequence, {sequence.size(0) * sequence.size(1), sequence.size(2)});
}

Value gradient_of_weights(Value of_products, Value multiplied) {
  return matmul(transpose(of_all_steps(of_products), 0, 1), of_all_steps(multiplied));
}

}  // namespace

Recurred recur(const Recurrence& layer, const std::vector<Value>& states, bool keeps_sequence,
               bool keeps_tape) {
  const Sym& hidden = states.back().size(1);
  const auto gates = std::ssize(layer.cell.places);
  if (hidden == 0 || layer.given.size(2) != hidden * gates)
    fail("{} does not have {} gates for the state {}", layer.given.type(), gates,
         states.back().type());
  CountedLoop loop(layer.given.graph(), layer.given.size(0), layer.is_reversed);
  const std::vector<Value> old = read_widened(loop, states);
  const std::vector<Value> weights = gates_in(loop.read(layer.weights), hidden, 0);
  // Each gate has a product. Unless they are merged, the cell becomes the epilogue of the last one,
  // and each thread keeps to its own columns. That must not be an LSTM's output gate, which its
  // memory does not read.
  std::vector<Value> products(layer.cell.resets_state ? gates - 1 : gates);
  for (const std::int64_t gate : layer.cell.places | std::views::reverse) {
    if (gate < std::ssize(products))
      products[gate] = weighted(old[0], transpose(weights[gate], 0, 1));
  }
  CellInputs inputs{gates_of_step(loop, layer.given, hidden), with_bias(loop, layer, products)};
  if (layer.peepholes) inputs.peepholes = gates_in(loop.read(*layer.peepholes), hidden);
  inputs.recall_candidate = [&](Value state) {
    products.push_back(weighted(state, transpose(weights.back(), 0, 1)));
    return with_bias(loop, layer, products).back();
  };
  std::vector<Value> next = advance(layer.cell, inputs, old);
  if (layer.projection) next[0] = weighted(next[0], transpose(loop.read(*layer.projection), 0, 1));

  Value output = next[0];
  if (layer.lengths) {
    // In reverse, a sequence thus starts at its own last step.
    const Value is_within = less(loop.position(), loop.read(*layer.lengths));
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(is_within, next[i], old[i]);
    output = where(is_within, next[0], like(output, 0.0));
  }
  for (std::size_t i = 0; i < next.size(); ++i) loop.carry(old[i], next[i]);
  if (keeps_tape) {
    for (const Value& it : old) loop.stack(it);
    for (const Value& it : products) loop.stack(it);
  }
  if (keeps_sequence) loop.stack(output);

  const std::vector<Value> results = loop.run();
  const auto tape = results.begin() + std::ssize(states);
  return {keeps_sequence ? std::optional(results.back()) : std::nullopt,
          {results.begin(), tape},
          {tape, results.end() - (keeps_sequence ? 1 : 0)}};
}

std::vector<Value> recur_back(const Recurrence& layer, const std::vector<Value>& tape,
                              Value of_sequence, const std::vector<Value>& of_states) {
  ensure(!layer.peepholes && !layer.lengths && !layer.cell.resets_state,
         "this recurrence has no backward pass");
  const Sym& hidden = of_states.back().size(1);
  const auto gates = std::ssize(layer.cell.places);
  const auto states = std::ssize(of_states);
  CountedLoop loop(layer.given.graph(), layer.given.size(0), !layer.is_reversed);
  const auto of_step = [&](Value it) { return index(loop.read(it), {loop.position()}, false); };
  const std::vector<Value> carried = read_widened(loop, of_states);
  const Value of_output = carried[0] + widen(of_step(of_sequence));
  std::vector<Value> of_next = carried;
  of_next[0] = layer.projection ? weighted(of_output, loop.read(*layer.projection)) : of_output;

  // The cell runs again on what the tape has, and only that is differentiated.
  std::vector<Value> seen = tape;
  for (Value& it : seen) it = of_step(it);
  const CellInputs inputs{gates_of_step(loop, layer.given, hidden),
                          with_bias(loop, layer, {seen.begin() + states, seen.end()})};
  std::vector<Value> wanted(seen.begin(), seen.begin() + states);
  const std::vector<Value> next = advance(layer.cell, inputs, wanted);
  wanted.insert(wanted.end(), inputs.given.begin(), inputs.given.end());
  wanted.insert(wanted.end(), inputs.recalled.begin(), inputs.recalled.end());
  const std::vector<Value> found = gradients(next, of_next, wanted);
  const Value of_recalled = concat({found.end() - gates, found.end()}, 1);

  loop.carry(carried[0], weighted(of_recalled, loop.read(layer.weights)) + found[0]);
  for (std::int64_t i = 1; i < states; ++i) loop.carry(carried[i], found[i]);
  loop.stack(of_recalled);
  // Other cells only add the two, whose cotangents are then the same.
  const bool is_gru = layer.cell.kind == Cell::Kind::gru;
  if (is_gru) loop.stack(concat({found.begin() + states, found.end() - gates}, 1));
  if (layer.projection) {
    loop.stack(of_output);
    loop.stack(next[0]);
  }

  const std::vector<Value> results = loop.run();
  const auto stacks = results.begin() + states;
  std::vector<Value> all{stacks[is_gru ? 1 : 0], gradient_of_weights(stacks[0], tape[0])};
  if (layer.bias) all.push_back(reduce(Op::add, of_all_steps(stacks[0]), {0}, false));
  if (layer.projection) all.push_back(gradient_of_weights(results.end()[-2], results.back()));
  all.insert(all.end(), results.begin(), stacks);
  return all;
}

}  // namespace tilestitch::ops
