// RNN, GRU and LSTM. Each direction is a loop, so that one matrix at a time stays in the caches.
#include <span>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/recurrent/gate_functions.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

using States = std::vector<Value>;  ///< Each is [batch, hidden], and the first is the output.

enum RecurrentInput : std::uint8_t {
  kSequence,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstState,
  kPeepholes = kFirstState + 2
};

/// What a cell has at one step. The gates lie side by side.
struct Step {
  const Call& call;
  Sym hidden;
  Value from_input;  ///< [batch, gates * hidden], with its bias.
  Value weights;     ///< [hidden, gates * hidden]
  std::optional<Value> bias;
  std::optional<Value> peepholes;
  std::span<const GateFunction> functions;

  Value part(Value all, int first, int count = 1) const {
    return ops::slice(all, -1, hidden * first, hidden * count);
  }

  Value from_state(Value state, int first, int count) const {
    const Value product = ops::matmul(state, part(weights, first, count));
    return bias ? product + part(*bias, first, count) : product;
  }

  /// What these gates get before their activations.
  Value sums(Value state, int first, int count) const {
    return from_state(state, first, count) + part(from_input, first, count);
  }

  Value activate(int function, Value sum) const {
    if (!call.has("clip")) return functions[function](sum);
    const Value limit = ops::like(sum, call.real("clip"));
    return functions[function](ops::clamp(sum, -limit, limit));
  }
};

Value complement(Value gate) { return ops::like(gate, 1.0) - gate; }

States plain_cell(const Step& step, const States& old) {
  return {step.activate(0, step.sums(old[0], 0, 1))};
}

/// Its gates are update, reset and candidate.
States gru_cell(const Step& step, const States& old) {
  const bool resets_product = step.call.flag("linear_before_reset");
  const Value products = step.from_state(old[0], 0, resets_product ? 3 : 2);
  const auto gate = [&](int which) {
    return step.activate(0, step.part(products, which) + step.part(step.from_input, which));
  };
  const Value update = gate(0);
  const Value recalled =
      resets_product ? gate(1) * step.part(products, 2) : step.from_state(gate(1) * old[0], 2, 1);
  const Value candidate = step.activate(1, recalled + step.part(step.from_input, 2));
  return {complement(update) * candidate + update * old[0]};
}

/// Its gates are input, output, forget and candidate.
States lstm_cell(const Step& step, const States& old) {
  const Value sums = step.sums(old[0], 0, 4);
  const auto gate = [&](int which, Value seen) {
    const Value sum = step.part(sums, which);
    return step.activate(0, step.peepholes ? sum + step.part(*step.peepholes, which) * seen : sum);
  };
  const Value input = gate(0, old[1]);
  const Value forget = step.call.flag("input_forget") ? complement(input) : gate(2, old[1]);
  const Value memory = forget * old[1] + input * step.activate(1, step.part(sums, 3));
  return {gate(1, memory) * step.functions[2](memory), memory};
}

struct Cell {
  States (*advance)(const Step& step, const States& old);
  int gates;
  int states;
  std::vector<std::string> functions;
};

/// Checks a node's inputs, and runs its cell over them.
class Recurrence {
 public:
  Recurrence(Call& call, const Cell& cell)
      : call_(call),
        builder_(call.builder()),
        cell_(cell),
        way_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(way_ == "bidirectional" ? 2 : 1),
        is_batch_first_(call.flag("layout")),
        functions_(gate_functions(call, cell.functions, directions_)) {
    for (const int it : {kSequence, kInputWeights, kStateWeights}) expect_rank(call[it], 3, 3);
    if (!is_float(call[kSequence].dtype())) fail("it needs floats, not {}", call[kSequence].type());
    if (!(call.real("clip", 1) > 0)) fail("the attribute 'clip' must be positive");
    x_ = in_layout(ops::widen(call[kSequence]));
    hidden_ = call[kStateWeights].size(2);
    if (call.has("hidden_size")) hidden_ = builder_.equate(hidden_, call.integer("hidden_size"));
    if (call.has(kLengths)) lengths_ = checked_lengths();
  }

  Operands results() {
    std::vector<std::vector<Value>> parts(1 + cell_.states);
    for (int direction = 0; direction < directions_; ++direction) {
      const auto [last, outputs, continues] = run(direction);
      for (const Value& it : outputs)
        parts[0].push_back(ops::reshape(it, {x_.size(0), 1, x_.size(1), hidden_}));
      for (int i = 0; i < cell_.states; ++i) {
        // As in ONNX Runtime, an empty sequence ends in zeros.
        const Value state = lengths_ ? where_running(*lengths_, ops::size_value(call_.graph(), 0),
                                                     last[i], ops::like(last[i], 0.0))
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
    for (int i = 0; i < cell_.states; ++i)
      results.emplace_back(in_layout(ops::cast(ops::concat(parts[1 + i], 0), dtype)));
    return results;
  }

 private:
  static Value where_running(Value lengths, Value time, Value then, Value otherwise) {
    return ops::where(ops::less(time, lengths), then, otherwise);
  }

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

  Iteration run(int direction) {
    const Sym width = hidden_ * cell_.gates;
    const auto matrix = [&](int input, const Sym& depth) {
      return ops::transpose(share_of(input, direction, {width, depth}), 0, 1);
    };
    // The input's part needs no earlier step, so one product gives it for all of them.
    Value from_inputs = ops::matmul(x_, matrix(kInputWeights, x_.size(2)));
    const Value weights = matrix(kStateWeights, hidden_);
    std::optional<Value> bias;
    if (call_.has(kBiases)) {
      const Value both = share_of(kBiases, direction, {width * 2});
      from_inputs = from_inputs + ops::slice(both, 0, 0, width);
      bias = ops::slice(both, 0, width, width);
    }
    std::optional<Value> peepholes;
    if (cell_.states == 2 && call_.has(kPeepholes))
      peepholes = share_of(kPeepholes, direction, {hidden_ * 3});
    States first;
    for (int input = kFirstState; input < kFirstState + cell_.states; ++input) {
      const Shape shape{x_.size(1), hidden_};
      first.push_back(call_.has(input) ? share_of(input, direction, shape)
                                       : ops::expand(ops::like(x_, 0.0), shape));
    }

    const bool is_reversed = way_ == "reverse" || direction == 1;
    const std::size_t each = cell_.functions.size();
    const auto advance = [&](Builder& body, Value number, const States& old) {
      const auto adopted = [&](const std::optional<Value>& it) {
        return it ? std::optional(body.adopt(*it)) : std::nullopt;
      };
      const Value time =
          is_reversed ? ops::size_value(body.graph(), x_.size(0) - 1) - number : number;
      const Step step{call_,
                      hidden_,
                      ops::index(body.adopt(from_inputs), {time}, false),
                      body.adopt(weights),
                      adopted(bias),
                      adopted(peepholes),
                      std::span(functions_).subspan(direction * each, each)};
      States next = cell_.advance(step, old);
      Value output = next[0];
      // Past its end a sequence keeps its states, so in reverse it starts at its own last step.
      if (const auto lengths = adopted(lengths_)) {
        output = where_running(*lengths, time, output, ops::like(output, 0.0));
        for (int i = 0; i < cell_.states; ++i)
          next[i] = where_running(*lengths, time, next[i], old[i]);
      }
      return Iteration{next, call_.wants(0) ? States{output} : States{}};
    };
    Iteration last = repeat(builder_, ops::size_value(call_.graph(), x_.size(0)), first, advance);
    if (is_reversed && call_.wants(0)) last.stacked[0] = ops::flip(last.stacked[0], {0});
    return last;
  }

  Call& call_;
  Builder& builder_;
  const Cell& cell_;
  std::string_view way_;
  int directions_;
  bool is_batch_first_;
  std::vector<GateFunction> functions_;
  Value x_;  ///< [time, batch, features]
  Sym hidden_;
  std::optional<Value> lengths_;  ///< [batch, 1]
};

Operands rnn(Call& call) { return Recurrence(call, {plain_cell, 1, 1, {"Tanh"}}).results(); }

Operands gru(Call& call) {
  return Recurrence(call, {gru_cell, 3, 1, {"Sigmoid", "Tanh"}}).results();
}

Operands lstm(Call& call) {
  return Recurrence(call, {lstm_cell, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).results();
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
