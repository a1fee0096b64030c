// Sequences and optionals. They exist only while importing, so their lengths must be known then.
#include <algorithm>

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

std::vector<Value> items_of(Call& call) {
  const Operand& sequence = call.operand(0);
  if (!sequence.items) fail("its first input must be a sequence");
  return *sequence.items;
}

/// Without that input, it is the last that is allowed.
std::int64_t position_in(Call& call, int input, std::int64_t length, bool may_be_end) {
  const std::int64_t allowed = length + (may_be_end ? 1 : 0);
  const std::int64_t given =
      call.has(input) ? call.builder().integers(call[input]).at(0) : allowed - 1;
  if (given < -length || given >= allowed || allowed == 0)
    fail("a sequence of {} has no position {}", length, given);
  return given < 0 ? given + length : given;
}

Operands construct(Call& call) { return {Operand::sequence(call.inputs())}; }

Operands length(Call& call) { return {ops::size_value(call.graph(), std::ssize(items_of(call)))}; }

Operands item_at(Call& call) {
  const std::vector<Value> items = items_of(call);
  return {items[position_in(call, 1, std::ssize(items), false)]};
}

Operands insert(Call& call) {
  std::vector<Value> items = items_of(call);
  items.insert(items.begin() + position_in(call, 2, std::ssize(items), true), call[1]);
  return {Operand::sequence(items)};
}

Operands erase(Call& call) {
  std::vector<Value> items = items_of(call);
  items.erase(items.begin() + position_in(call, 1, std::ssize(items), false));
  return {Operand::sequence(items)};
}

Operands split_to_sequence(Call& call) {
  constexpr std::int64_t kTypicalLength = 16;
  Builder& builder = call.builder();
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  if (call.has(1) && call[1].rank() > 0)
    return {
        Operand::sequence(parts_along(builder, x, axis, builder.sizes(call[1], kTypicalLength)))};
  const std::int64_t each = call.has(1) ? builder.integers(call[1]).at(0) : 1;
  if (each < 1) fail("a part cannot have the length {}", each);
  const std::int64_t count = builder.constant(ceil_div(x.size(axis), Sym(each)));
  limits::kNodes.expect(count);
  Shape lengths(count, each);
  if (count > 0) lengths.back() = x.size(axis) - Sym(each) * (count - 1);
  std::vector<Value> parts = parts_along(builder, x, axis, lengths);
  if (!call.has(1) && !call.flag("keepdims", true)) {
    for (Value& it : parts) it = ops::reshape(it, take(it.shape(), all_axes(it.rank(), {axis})));
  }
  return {Operand::sequence(parts)};
}

Operands concat_from_sequence(Call& call) {
  const std::vector<Value> items = items_of(call);
  if (items.empty()) fail("the sequence is empty");
  if (call.flag("new_axis"))
    return {stack(call.builder(), items, call.axis("axis", items[0].rank() + 1))};
  return {concatenation(call.builder(), items, call.axis("axis", items[0].rank()))};
}

Operands sequence_map(Call& call) {
  std::vector<std::vector<Value>> results(call.output_count());
  for (std::size_t i = 0; i < items_of(call).size(); ++i) {
    Operands inputs;
    for (int input = 0; input < call.input_count(); ++input) {
      const Operand& it = call.operand(input);
      inputs.push_back(it.items ? it.items->at(i) : it);
    }
    const Operands made = call.scope().run_within(call.body("body"), inputs, call.builder());
    for (std::size_t output = 0; output < results.size(); ++output)
      results[output].push_back(made.at(output).plain());
  }
  Operands sequences(results.size());
  std::ranges::transform(results, sequences.begin(), Operand::sequence);
  return sequences;
}

Operands as_optional(Call& call) { return {call.operand(0)}; }

Operands has_element(Call& call) {
  return {ops::literal(call.graph(), call.has(0) ? 1.0 : 0.0, DType::boolean)};
}

Operands element_of(Call& call) {
  if (!call.has(0)) fail("the optional is empty");
  return {call.operand(0)};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"SequenceConstruct", construct},
      {"SequenceEmpty", construct, "dtype"},
      {"SequenceLength", length},
      {"SequenceAt", item_at},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SplitToSequence", split_to_sequence, "axis keepdims"},
      {"ConcatFromSequence", concat_from_sequence, "axis new_axis"},
      {"SequenceMap", sequence_map, "body"},
      {"Optional", as_optional, "type"},
      {"OptionalHasElement", has_element},
      {"OptionalGetElement", element_of},
  };
}

}  // namespace tilestitch::onnx
