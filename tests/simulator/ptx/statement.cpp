#include "ptx/statement.h"

#include "instructions/lanewise.h"

namespace simulator {
namespace {

template <class To, class From>
constexpr Handler kResize = lanewise<decltype([](From x) { return To(x); }), To, From>;

constexpr Handler kNegate = lanewise<std::logical_not<>, bool, bool>;

}  // namespace

Registers::Registers(Kernel& kernel) : kernel(kernel) { constant(kAllLanes, 4); }

Operand Registers::fresh(int bytes) {
  const Slot slot = kernel.register_bytes;
  kernel.register_bytes += bytes == 0 ? 32 : kLanes * std::max(bytes, 4);
  return {.kind = Operand::Kind::in_register, .slot = slot, .bytes = bytes};
}

Slot Registers::preset(std::vector<Preset>& presets, u64 value, int bytes) {
  for (const Preset& known : presets) {
    if (known.value == value && known.bytes == bytes) return known.slot;
  }
  return presets.emplace_back(Preset{fresh(bytes).slot, bytes, value}).slot;
}

Slot Registers::constant(u64 value, int bytes) {
  return bytes == 8 ? preset(kernel.constants, value, 8) : preset(kernel.constants, u32(value), 4);
}

Slot Registers::argument(u64 offset, int bytes) {
  if (offset + bytes > kernel.parameter_bytes) reject("a load past the end of the parameters");
  return preset(kernel.arguments, offset, bytes);
}

Operand Registers::special(u64 number) {
  return {
      .kind = Operand::Kind::in_register, .slot = preset(kernel.specials, number, 4), .bytes = 4};
}

Operand Registers::scratch(int number, int bytes) {
  const auto [place, is_new] = scratch_.try_emplace({number, bytes});
  if (is_new) place->second = fresh(bytes);
  return place->second;
}

Statement::Statement(Registers& registers, std::string_view mnemonic, const Instruction& common)
    : registers(registers), mnemonic_(mnemonic), common_(common) {
  opcode_ = mnemonic.substr(0, mnemonic.find('.'));
  for (size_t dot = opcode_.size(); dot < mnemonic.size();) {
    const size_t end = std::min(mnemonic.find('.', dot + 1), mnemonic.size());
    modifiers_.push_back(mnemonic.substr(dot + 1, end - dot - 1));
    dot = end;
  }
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Statement::take_any(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return int(&choice - choices.begin());
  }
  return -1;
}

void Statement::ignore_prefixed(std::string_view prefix) {
  std::erase_if(modifiers_,
                [&](std::string_view modifier) { return modifier.starts_with(prefix); });
}

Type Statement::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) {
      take(modifier);
      return *type;
    }
  }
  unknown();
}

Space Statement::take_space() {
  if (take_any({"global", "const"}) >= 0) return Space::global;
  if (take_any({"shared", "shared::cta"}) >= 0) return Space::shared;
  if (take_any({"param", "param::entry", "param::func"}) >= 0) return Space::parameter;
  return take("local") ? Space::local : Space::generic;
}

std::string Statement::take_rest() {
  std::string rest;
  for (const std::string_view modifier : modifiers_) rest.append(".").append(modifier);
  modifiers_.clear();
  return rest;
}

void Statement::unknown() const { reject("unknown instruction '", mnemonic_, "'"); }

const Operand& Statement::operand(size_t index) const {
  if (index >= operands.size()) reject("'", mnemonic_, "' lacks an operand");
  return operands[index];
}

Operand Statement::temporary(Type type) { return registers.scratch(temporaries_++, type.bytes); }

Slot Statement::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::constant) {
    if (type.bytes == 0) return registers.constant(operand.value == 0 ? 0 : kAllLanes, 4);
    return registers.constant(operand.value, type.bytes);
  }
  if (operand.kind != Operand::Kind::in_register || (operand.bytes == 0) != (type.bytes == 0)) {
    unknown();
  }
  if (!operand.is_negated && (operand.bytes == 8) == (type.bytes == 8)) return operand.slot;
  const Handler resize = type.bytes == 8 ? kResize<u64, u32> : kResize<u32, u64>;
  const Slot slot = temporary(type).slot;
  emit(operand.is_negated ? kNegate : resize, {slot, operand.slot});
  return slot;
}

Slot Statement::target(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::sink) return temporary(type).slot;
  if (operand.kind != Operand::Kind::in_register || operand.bytes < type.bytes) unknown();
  if (operand.bytes == type.bytes) return operand.slot;
  const Slot slot = operand.bytes == 8 ? temporary(type).slot : operand.slot;
  if (type == kType<i8>) extensions_.push_back({kResize<i32, i8>, slot, slot});
  if (type == kType<i16>) extensions_.push_back({kResize<i32, i16>, slot, slot});
  if (operand.bytes == 8) {
    const Handler extend = type.is_signed() ? kResize<i64, i32> : kResize<u64, u32>;
    extensions_.push_back({extend, operand.slot, slot});
  }
  return slot;
}

Instruction& Statement::emit(Handler run, const std::vector<Slot>& slots) {
  if (slots.size() > common_.slots.size()) unknown();
  Instruction& instruction = registers.kernel.code.emplace_back(common_);
  instruction.run = run;
  std::copy(slots.begin(), slots.end(), instruction.slots.begin());
  return instruction;
}

void Statement::settle() {
  for (const Extension& extension : extensions_)
    emit(extension.run, {extension.to, extension.from});
  extensions_.clear();
}

void Statement::finish() {
  if (!modifiers_.empty()) unknown();
  settle();
}

}  // namespace simulator
