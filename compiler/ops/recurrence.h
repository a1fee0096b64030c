#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/cells.h"

// A recurrent layer as a loop. Each direction has its own, so that only one matrix at a time has to
// stay in the threads' caches.
namespace tilestitch::ops {

struct Recurrence {
  Cell cell;
  bool is_reversed = false;
  /// [time, batch, gates * hidden]: what the input adds to the gates. That needs no earlier step,
  /// so one product gives it for all of them.
  Value given;
  Value weights;                      ///< [gates * hidden, output]
  std::optional<Value> bias{};        ///< [gates * hidden]
  std::optional<Value> projection{};  ///< [output, hidden]. Without it, those two are equal.
  std::optional<Value> peepholes{};   ///< [3 * hidden], for an LSTM whose candidate lies last.
  /// [batch, 1]. Past its length a sequence keeps its states, and gives zeros.
  std::optional<Value> lengths{};
};

/// The results here and below are in the type that the layer computes in.
struct Recurred {
  std::optional<Value> sequence;  ///< [time, batch, output]
  std::vector<Value> states;
  /// For recur_back(): the states before each step, and then their product for each gate.
  std::vector<Value> tape;
};

/// Each of the first `states` is [batch, width].
Recurred recur(const Recurrence& layer, const std::vector<Value>& states, bool keeps_sequence,
               bool keeps_tape);

/// The gradients of `given`, the weights, the bias and the projection if there are any, and the
/// first states. It takes the cotangents of the sequence and of the last states. The layer must
/// have no peepholes or lengths, and its cell must not reset its state.
std::vector<Value> recur_back(const Recurrence& layer, const std::vector<Value>& tape,
                              Value of_sequence, const std::vector<Value>& of_states);

}  // namespace tilestitch::ops
