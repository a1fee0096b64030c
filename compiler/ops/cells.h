#pragma once

#include <functional>
#include <vector>

#include "compiler/ops/sources.h"

// What one step of an RNN, a GRU or an LSTM does with its products.
namespace tilestitch::ops {

using Activation = std::function<Value(Value)>;

struct Cell {
  enum class Kind : std::uint8_t { plain, gru, lstm };

  Kind kind = Kind::plain;
  /// Where each gate lies in the weights. A GRU's are reset, update and candidate, which must lie
  /// last. An LSTM's are input, forget, candidate and output.
  Axes places;
  /// For the gates, for the candidate, and for the memory that an LSTM shows.
  std::vector<Activation> activations{};
  /// Whether a GRU resets its state, and not the state's product.
  bool resets_state = false;
  /// Whether an LSTM forgets as much as it takes in, whatever its forget gate says.
  bool couples_gates = false;
};

/// The usual cell that is called "rnn_tanh", "rnn_relu", "gru" or "lstm".
Cell cell_named(std::string_view name);

/// What a cell has at one step. The lists go by the gates' places.
struct CellInputs {
  std::vector<Value> given;     ///< What the sequence adds to each gate.
  std::vector<Value> recalled;  ///< What the state adds.
  std::vector<Value> peepholes{};
  /// With `resets_state`, it gives what a state adds to the candidate.
  std::function<Value(Value)> recall_candidate{};
};

/// The next states. The first is the output, and an LSTM's second is its memory.
std::vector<Value> advance(const Cell& cell, const CellInputs& in, const std::vector<Value>& old);

}  // namespace tilestitch::ops
