#include "instructions/forms.h"

#include <cfenv>

#include "instructions/decode.h"

namespace simulator {
namespace {

const Form& form_for(const Statement& statement, std::string_view name, Type type) {
  static const Forms& forms = *[] {
    auto* all = new Forms;
    for (auto add : {add_integer_forms, add_bit_forms, add_float_forms, add_conversion_forms}) {
      add(*all);
    }
    return all;
  }();
  const Form* form = forms.find(name, type);
  if (!form) statement.unknown();
  return *form;
}

void set_rounding(Warp& /*warp*/, const Instruction& instruction, Mask /*lanes*/) {
  std::fesetround(instruction.immediate);
}

/// Computes in f64, and rounds once.
Operand compute_half(Statement& statement, std::string_view name, Type type,
                     std::vector<Operand> inputs) {
  for (Operand& input : inputs) {
    input =
        compute(statement, "cvt.f64", kType<f32>, {compute(statement, "cvt.f32", type, {input})});
  }
  Operand result = compute(statement, name, kType<f64>, inputs);
  if (result.bytes == 0) return result;
  return compute(statement, join("cvt.", type.name), kType<f64>, {result});
}

void decode_halves(Statement& statement, std::string_view name, Type type) {
  std::vector<Operand> inputs(statement.operands.begin() + 1, statement.operands.end());
  const Type half = type.name[0] == 'b' ? kType<BF16> : kType<F16>;
  const Operand low = compute_half(statement, name, half, inputs);
  if (type == half) {
    apply(statement, "mov", low.bytes == 0 ? kType<bool> : kType<u16>, {statement.operand(0), low});
    return;
  }
  for (Operand& input : inputs) input = compute(statement, "high", kType<u32>, {input});
  const Operand high = compute_half(statement, name, half, inputs);
  apply(statement, "pack", kType<u16>, {statement.operand(0), low, high});
}

}  // namespace

void Forms::insert(std::string_view name, Type type, const Form& form) {
  forms_.emplace(join(name, ".", type.name), form);
}

/// A signed type has a form of its own only where the sign matters.
const Form* Forms::find(std::string_view name, Type type) const {
  auto found = forms_.find(join(name, ".", type.name));
  if (found == forms_.end() && type.is_signed()) {
    found = forms_.find(join(name, ".u", type.name.substr(1)));
  }
  return found == forms_.end() ? nullptr : &found->second;
}

void apply(Statement& statement, std::string_view name, Type type,
           const std::vector<Operand>& operands) {
  const Form& form = form_for(statement, name, type);
  if (operands.size() != form.input_count + 1) statement.unknown();
  std::vector<Slot> slots = {statement.target(operands[0], form.result)};
  for (size_t i = 0; i < form.input_count; ++i) {
    slots.push_back(statement.source(operands[i + 1], form.inputs[i]));
  }
  statement.emit(form.run, slots);
  statement.settle();
}

Operand compute(Statement& statement, std::string_view name, Type type,
                std::vector<Operand> inputs) {
  inputs.insert(inputs.begin(), statement.temporary(form_for(statement, name, type).result));
  apply(statement, name, type, inputs);
  return inputs[0];
}

Rounding::Rounding(Statement& statement) : statement_(statement) {
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int mode = statement.take_any({"rn", "rz", "rm", "rp"});
  is_directed_ = mode > 0;
  if (is_directed_) statement.emit(set_rounding, {}).immediate = kModes[mode];
}

void Rounding::end() {
  if (is_directed_) statement_.emit(set_rounding, {}).immediate = FE_TONEAREST;
}

void decode_form(Statement& statement) {
  if (statement.operands.empty()) statement.unknown();
  const Type type = statement.take_type();
  statement.take_any({"approx", "full"});  // These get the exact result.
  const bool flushes = !type.is_integer() && !type.is_half() && statement.take("ftz");
  const bool saturates = type == kType<f32> && statement.take("sat");
  Rounding rounding(statement);
  const std::string name = join(statement.opcode(), statement.take_rest());
  std::vector<Operand> operands = statement.operands;
  if (type.is_half()) {
    decode_halves(statement, name, type);
  } else {
    for (size_t i = 1; flushes && i < operands.size(); ++i) {
      operands[i] = compute(statement, "flush", type, {operands[i]});
    }
    apply(statement, name, type, operands);
  }
  rounding.end();
  const Operand& result = operands[0];
  if (flushes && result.bytes != 0) apply(statement, "flush", type, {result, result});
  if (saturates) apply(statement, "saturate", type, {result, result});
}

}  // namespace simulator
