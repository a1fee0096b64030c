// RNN, GRU and LSTM.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/recurrence.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/recurrent/gate_functions.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

enum RecurrentInput : std::uint8_t {
  kSequence,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstState,
  kPeepholes = kFirstState + 2
};

/// Checks a node's inputs, and runs a cell over them.
class RecurrentNode {
 public:
  /// `usual` names the activations that the cell has by default.
  RecurrentNode(Call& call, ops::Cell cell, const std::vector<std::string>& usual)
      : call_(call),
        builder_(call.builder()),
        way_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(way_ == "bidirectional" ? 2 : 1),
        is_batch_first_(call.flag("layout")),
        cell_(std::move(cell)),
        functions_(gate_functions(call, usual, directions_)),
        functions_each_(usual.size()) {
    for (const int it : {kSequence, kInputWeights, kStateWeights}) expect_rank(call[it], 3, 3);
    if (!is_float(call[kSequence].dtype())) fail("it needs floats, not {}", call[kSequence].type());
    if (!(call.real("clip", 1) > 0)) fail("the attribute 'clip' must be positive");
    x_ = in_layout(ops::widen(call[kSequence]));
    hidden_ = call[kStateWeights].size(2);
    if (call.has("hidden_size")) hidden_ = builder_.equate(hidden_, call.integer("hidden_size"));
    if (call.has(kLengths)) lengths_ = checked_lengths();
  }

  Operands results() {
    std::vector<std::vector<Value>> parts(1 + state_count());
    for (int direction = 0; direction < directions_; ++direction) {
      const ops::Recurrence layer = layer_in(direction);
      const auto [sequence, last, tape] =
          ops::recur(layer, first_states(direction), call_.wants(0), false);
      if (sequence)
        parts[0].push_back(ops::reshape(*sequence, {x_.size(0), 1, x_.size(1), hidden_}));
      for (int i = 0; i < state_count(); ++i) {
        // As in ONNX Runtime, an empty sequence ends in zeros.
        const Value state = lengths_ ? ops::where(ops::cast(*lengths_, DType::boolean), last[i],
                                                  ops::like(last[i], 0.0))
                                     : last[i];
        parts[1 + i].push_back(ops::reshape(state, {1, x_.size(1), hidden_}));
      }
    }
    const DType dtype = call_[kSequence].dtype();
    Operands results(1);
    if (call_.wants(0)) {
      const Value all = ops::cast(ops::concat(parts[0], 1), dtype);
      results[0] = is_batch_first_ ? ops::permute(all, {2, 0, 1, 3}) : all;
    }
    for (int i = 0; i < state_count(); ++i)
      results.emplace_back(in_layout(ops::cast(ops::concat(parts[1 + i], 0), dtype)));
    return results;
  }

 private:
  bool is_lstm() const { return cell_.kind == ops::Cell::Kind::lstm; }
  int state_count() const { return is_lstm() ? 2 : 1; }
  Value in_layout(Value x) const { return is_batch_first_ ? ops::transpose(x, 0, 1) : x; }

  Value checked_lengths() {
    const Value lengths = builder_.with_shape(integer_input(call_, kLengths), {x_.size(1)});
    const Value fits = ops::less(ops::like(lengths, -1.0), lengths) &
                       ops::less(lengths, ops::size_value(call_.graph(), x_.size(0) + 1));
    require(call_, fits, "an entry of sequence_lens is negative, or longer than the input");
    return ops::reshape(lengths, {x_.size(1), 1});
  }

  /// One direction's part of an input, which must have this shape.
  Value share_of(int input, int direction, const Shape& shape) {
    Value all = call_[input];
    if (all.dtype() != call_[kSequence].dtype())
      fail("its inputs {} and {} differ in their dtypes", call_[kSequence].type(), all.type());
    if (input >= kFirstState && input < kPeepholes && all.rank() == 3) all = in_layout(all);
    all = builder_.with_shape(all, concatenated({directions_}, shape));
    return ops::widen(ops::reshape(ops::slice(all, 0, direction, 1), shape));
  }

  std::vector<Value> first_states(int direction) {
    const Shape shape{x_.size(1), hidden_};
    std::vector<Value> states;
    for (int input = kFirstState; input < kFirstState + state_count(); ++input) {
      states.push_back(call_.has(input) ? share_of(input, direction, shape)
                                        : ops::expand(ops::like(x_, 0.0), shape));
    }
    return states;
  }

  ops::Cell cell_in(int direction) const {
    constexpr std::size_t kForMemory = 2;  // As in ONNX Runtime, that is not clipped.
    ops::Cell cell = cell_;
    for (std::size_t i = 0; i < functions_each_; ++i) {
      const ops::Activation& function = functions_[direction * functions_each_ + i];
      const bool clips = call_.has("clip") && i != kForMemory;
      cell.activations.emplace_back([function, clips, limit = call_.real("clip", 0)](Value x) {
        return function(clips ? ops::clamp(x, ops::like(x, -limit), ops::like(x, limit)) : x);
      });
    }
    return cell;
  }

  ops::Recurrence layer_in(int direction) {
    const Sym width = hidden_ * std::ssize(cell_.places);
    const Value of_input = share_of(kInputWeights, direction, {width, x_.size(2)});
    ops::Recurrence layer{.cell = cell_in(direction),
                          .is_reversed = way_ == "reverse" || direction == 1,
                          .given = ops::matmul(x_, ops::transpose(of_input, 0, 1)),
                          .weights = share_of(kStateWeights, direction, {width, hidden_}),
                          .lengths = lengths_};
    if (call_.has(kBiases)) {
      const Value both = share_of(kBiases, direction, {width * 2});
      layer.given = layer.given + ops::slice(both, 0, 0, width);
      layer.bias = ops::slice(both, 0, width, width);
    }
    if (is_lstm() && call_.has(kPeepholes))
      layer.peepholes = share_of(kPeepholes, direction, {hidden_ * 3});
    return layer;
  }

  Call& call_;
  Builder& builder_;
  std::string_view way_;
  int directions_;
  bool is_batch_first_;
  ops::Cell cell_;
  std::vector<ops::Activation> functions_;
  std::size_t functions_each_;
  Value x_;  ///< [time, batch, features]
  Sym hidden_;
  std::optional<Value> lengths_;  ///< [batch, 1]
};

using Kind = ops::Cell::Kind;

Operands rnn(Call& call) { return RecurrentNode(call, {Kind::plain, {0}}, {"Tanh"}).results(); }

Operands gru(Call& call) {
  const ops::Cell cell{
      .kind = Kind::gru, .places = {1, 0, 2}, .resets_state = !call.flag("linear_before_reset")};
  return RecurrentNode(call, cell, {"Sigmoid", "Tanh"}).results();
}

Operands lstm(Call& call) {
  const ops::Cell cell{
      .kind = Kind::lstm, .places = {0, 2, 3, 1}, .couples_gates = call.flag("input_forget")};
  return RecurrentNode(call, cell, {"Sigmoid", "Tanh", "Tanh"}).results();
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"RNN", rnn,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "output_sequence"},
      {"GRU", gru,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset output_sequence"},
      {"LSTM", lstm,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout output_sequence"},
  };
}

}  // namespace tilestitch::onnx
