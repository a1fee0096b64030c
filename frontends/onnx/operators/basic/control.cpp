// If, Loop and Scan.
#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

std::vector<Value> tensors_in(const Operands& operands, std::size_t first, std::size_t last) {
  std::vector<Value> tensors;
  for (std::size_t i = first; i < last; ++i) tensors.push_back(operands.at(i).plain());
  return tensors;
}

/// A step cannot hold sequences, or values that change their shapes. Then the way that it takes
/// must be known while importing.
template <class AsStep, class SpelledOut>
Operands as_step_or_else(const AsStep& as_step, const SpelledOut& spelled_out) {
  try {
    return as_step();
  } catch (const NeedsCall&) {
    throw;
  } catch (const UserError& first) {
    try {
      return spelled_out();
    } catch (const NeedsCall&) {
      throw;
    } catch (const UserError& second) {
      if (std::string_view(first.what()) == second.what()) throw;
      fail("{}; nor can it be decided when compiling: {}", first.what(), second.what());
    }
  }
}

Operands branch(Call& call) {
  Builder& builder = call.builder();
  const auto results_of = [&](bool holds, Builder& target) {
    return call.scope().run_within(call.body(holds ? "then_branch" : "else_branch"), {}, target);
  };
  const auto taken = [&] { return results_of(builder.decide(call[0]), builder); };
  const auto known = builder.known_sizes(ops::truth_of(call[0]));
  if (known && !call.graph().depends_on_data(known->front())) return taken();
  const auto body_for = [&](bool holds) {
    return [&, holds](Builder& body) {
      const Operands results = results_of(holds, body);
      return tensors_in(results, 0, results.size());
    };
  };
  const auto as_step = [&] {
    const std::vector<Value> results =
        choose_branch(builder, call[0], body_for(true), body_for(false));
    return Operands(results.begin(), results.end());
  };
  return as_step_or_else(as_step, taken);
}

Operands results_of(const Iteration& last) {
  Operands results(last.carried.begin(), last.carried.end());
  results.insert(results.end(), last.stacked.begin(), last.stacked.end());
  return results;
}

/// The first two inputs of a Loop's body, which may be declared as scalars or as lists of one.
Operands number_and_condition(const GraphDef& body, Value number) {
  Operands inputs{number, ops::literal(number.graph(), 1.0, DType::boolean)};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& declared = body.inputs.at(i).shape;
    if (declared && declared->size() == 1) inputs[i] = ops::reshape(inputs[i].tensor, {1});
  }
  return inputs;
}

/// The body's condition counts even without one to start with. ONNX's table says otherwise, but
/// runtimes and exporters agree.
Operands loop_as_step(Call& call, Value most) {
  const std::vector<Value> carried = call.inputs(2);
  const auto advance = [&](Builder& body, Value number, const std::vector<Value>& given) {
    Operands inputs = number_and_condition(call.body("body"), number);
    inputs.insert(inputs.end(), given.begin(), given.end());
    const Operands out = call.scope().run_within(call.body("body"), inputs, body);
    return Iteration{tensors_in(out, 1, 1 + given.size()),
                     tensors_in(out, 1 + given.size(), out.size()), out.at(0).plain()};
  };
  if (call.has(1)) most = ops::where(ops::truth_of(call[1]), most, ops::like(most, 0.0));
  return results_of(repeat(call.builder(), most, carried, advance));
}

Operands loop_unrolled(Call& call, Value most) {
  Builder& builder = call.builder();
  // The condition, and then what is carried.
  Operands state{call.optional(1).value_or(ops::literal(call.graph(), 1.0, DType::boolean))};
  for (int i = 2; i < call.input_count(); ++i) state.push_back(call.operand(i));
  std::vector<std::vector<Value>> rows;
  const std::int64_t count = builder.integers(most).at(0);
  for (std::int64_t i = 0; i < count && builder.decide(state[0].plain()); ++i) {
    limits::kUnrolled.expect(i + 1);
    Operands inputs = number_and_condition(call.body("body"), ops::size_value(call.graph(), i));
    for (std::size_t j = 1; j < state.size(); ++j) inputs.push_back(state[j]);
    const Operands out = call.scope().run_within(call.body("body"), inputs, builder);
    for (std::size_t j = 0; j < state.size(); ++j) state[j] = out.at(j);
    rows.resize(out.size() - state.size());
    for (std::size_t j = 0; j < rows.size(); ++j) rows[j].push_back(out[state.size() + j].plain());
  }
  state.erase(state.begin());
  for (const std::vector<Value>& it : rows) state.emplace_back(stack(builder, it, 0));
  return state;
}

Operands loop(Call& call) {
  const Value most = call.has(0) ? ops::cast(ops::reshape(call[0], {}), DType::i64)
                                 : ops::literal(call.graph(), highest(DType::i64), DType::i64);
  return as_step_or_else([&] { return loop_as_step(call, most); },
                         [&] { return loop_unrolled(call, most); });
}

Operands scan(Call& call) {
  if (call.version() < 9) fail("a Scan of opset 8, which has a batch axis, is not supported");
  std::vector<Value> carried = call.inputs();
  const std::int64_t count = call.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(carried)) fail("it cannot scan {} inputs", count);
  std::vector<Value> scanned(carried.end() - count, carried.end());
  carried.resize(carried.size() - count);
  const auto entry = [&](const char* name, std::size_t i) {
    return call.has(name) ? call.integers(name).at(i) : 0;
  };
  Axes axes;
  for (std::size_t i = 0; i < scanned.size(); ++i) {
    axes.push_back(axis_among(entry("scan_input_axes", i), scanned[i].rank()));
    scanned[i] = call.builder().with_size(scanned[i], axes[i], scanned[0].size(axes[0]));
    if (entry("scan_input_directions", i) != 0) scanned[i] = ops::flip(scanned[i], {axes[i]});
  }
  const auto advance = [&](Builder& body, Value number, const std::vector<Value>& given) {
    Operands inputs(given.begin(), given.end());
    for (std::size_t i = 0; i < scanned.size(); ++i)
      inputs.emplace_back(ops::take_along(body.adopt(scanned[i]), axes[i], number));
    const Operands out = call.scope().run_within(call.body("body"), inputs, body);
    return Iteration{tensors_in(out, 0, given.size()), tensors_in(out, given.size(), out.size())};
  };
  const Value length = ops::size_value(call.graph(), scanned[0].size(axes[0]));
  Iteration last = repeat(call.builder(), length, carried, advance);
  for (std::size_t i = 0; i < last.stacked.size(); ++i) {
    Value& rows = last.stacked[i];
    Axes order = all_axes(rows.rank(), {0});
    order.insert(order.begin() + axis_among(entry("scan_output_axes", i), rows.rank()), 0);
    rows =
        ops::permute(entry("scan_output_directions", i) != 0 ? ops::flip(rows, {0}) : rows, order);
  }
  return results_of(last);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch, "then_branch else_branch"},
      {"Loop", loop, "body"},
      {"Scan", scan,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions"},
  };
}

}  // namespace tilestitch::onnx
