// One PTX statement on its way to becoming instructions.
#pragma once

#include <initializer_list>
#include <map>

#include "ptx/program.h"
#include "ptx/tokens.h"
#include "ptx/types.h"

namespace simulator {

struct Operand {
  enum class Kind : u8 { in_register, constant, list, sink };

  Kind kind = Kind::constant;
  Slot slot = 0;
  int bytes = 0;  ///< Of the register.
  u64 value = 0;
  Space space = Space::generic;  ///< Of the variable whose address the constant is.
  i32 offset = 0;                ///< Added to an address.
  bool is_negated = false;
  std::vector<Operand> parts = {};  ///< Of a list in braces, or of a pair like `d|p`.

  /// The operand's parts, or itself if it is no list.
  std::vector<Operand> elements() const { return kind == Kind::list ? parts : std::vector{*this}; }
};

/// Gives out a kernel's registers.
class Registers {
 public:
  explicit Registers(Kernel& kernel);

  Operand fresh(int bytes);
  Slot constant(u64 value, int bytes);
  /// Holds the kernel's parameter bytes at that offset.
  Slot argument(u64 offset, int bytes);
  Operand special(u64 number);
  /// A register that statements share. Their lanes must coincide, so each size has its own.
  Operand scratch(int number, int bytes);
  Slot carry() { return scratch(-1, 4).slot; }

  Kernel& kernel;

 private:
  Slot preset(std::vector<Preset>& presets, u64 value, int bytes);

  std::map<std::pair<int, int>, Operand> scratch_;
};

/// A decoder takes the modifiers that it understands. Any that are left make the statement unknown.
class Statement {
 public:
  /// `common` has the guard and the line, which all the statement's instructions get.
  Statement(Registers& registers, std::string_view mnemonic, const Instruction& common);

  std::string_view opcode() const { return opcode_; }
  bool take(std::string_view modifier);
  /// The position in `choices` of the modifier that was taken, or -1.
  int take_any(std::initializer_list<std::string_view> choices);
  void ignore_prefixed(std::string_view prefix);
  Type take_type();
  Space take_space();
  /// The modifiers that are left, each with its dot.
  std::string take_rest();
  [[noreturn]] void unknown() const;

  const Operand& operand(size_t index) const;
  Operand temporary(Type type);
  /// Both of these add the conversions that a register of another size needs.
  Slot source(const Operand& operand, Type type);
  Slot target(const Operand& operand, Type type);

  /// The result stays valid until the next instruction is added.
  Instruction& emit(Handler run, const std::vector<Slot>& slots);
  /// Adds the conversions of targets, which follow the instruction that writes them.
  void settle();
  void finish();

  Registers& registers;
  std::vector<Operand> operands;

 private:
  struct Extension {
    Handler run;
    Slot to;
    Slot from;
  };

  std::string_view mnemonic_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  Instruction common_;
  std::vector<Extension> extensions_;
  int temporaries_ = 0;
};

}  // namespace simulator
