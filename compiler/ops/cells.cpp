#include "compiler/ops/cells.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"

namespace tilestitch::ops {
namespace {

Value complement(Value gate) { return like(gate, 1.0) - gate; }

/// What a gate gets before its activation.
Value sum_for(const Cell& cell, const CellInputs& in, int gate) {
  return in.recalled[cell.places[gate]] + in.given[cell.places[gate]];
}

Value advance_gru(const Cell& cell, const CellInputs& in, Value old) {
  const Value reset = cell.activations[0](sum_for(cell, in, 0));
  const Value update = cell.activations[0](sum_for(cell, in, 1));
  const Value recalled =
      cell.resets_state ? in.recall_candidate(reset * old) : reset * in.recalled.back();
  return complement(update) * cell.activations[1](recalled + in.given.back()) + update * old;
}

std::vector<Value> advance_lstm(const Cell& cell, const CellInputs& in, Value old_memory) {
  const auto gate = [&](int which, Value seen) {
    const Value sum = sum_for(cell, in, which);
    return cell.activations[0](
        in.peepholes.empty() ? sum : sum + in.peepholes[cell.places[which]] * seen);
  };
  const Value input = gate(0, old_memory);
  const Value forget = cell.couples_gates ? complement(input) : gate(1, old_memory);
  const Value memory = forget * old_memory + input * cell.activations[1](sum_for(cell, in, 2));
  return {gate(3, memory) * cell.activations[2](memory), memory};
}

}  // namespace

Cell cell_named(std::string_view name) {
  const auto tanh = [](Value x) { return unary(Op::tanh, x); };
  if (name == "rnn_tanh") return {Cell::Kind::plain, {0}, {tanh}};
  if (name == "rnn_relu") return {Cell::Kind::plain, {0}, {relu}};
  if (name == "gru") return {Cell::Kind::gru, {0, 1, 2}, {sigmoid, tanh}};
  if (name == "lstm") return {Cell::Kind::lstm, {0, 1, 2, 3}, {sigmoid, tanh, tanh}};
  fail("no recurrent cell is called '{}'", name);
}

std::vector<Value> advance(const Cell& cell, const CellInputs& in, const std::vector<Value>& old) {
  switch (cell.kind) {
    case Cell::Kind::gru: return {advance_gru(cell, in, old[0])};
    case Cell::Kind::lstm: return advance_lstm(cell, in, old[1]);
    case Cell::Kind::plain: break;
  }
  return {cell.activations[0](sum_for(cell, in, 0))};
}

}  // namespace tilestitch::ops
