// The table of instructions that compute one value in each lane, by names like "mul.wide.s32".
#pragma once

#include <unordered_map>

#include "instructions/lanewise.h"
#include "ptx/statement.h"

namespace simulator {

struct Form {
  Handler run;
  Type result;
  std::array<Type, 4> inputs;
  size_t input_count;
};

class Forms {
 public:
  /// Adds the function, which is a template of one type, for each of the types.
  template <class... Types, class Function>
  void add(std::string_view name, Function /*function*/) {
    (insert(name, kType<Types>, form_of(&Function::template operator()<Types>)), ...);
  }

  void insert(std::string_view name, Type type, const Form& form);
  const Form* find(std::string_view name, Type type) const;

 private:
  template <class Function, class Out, class... In>
  static constexpr Form form_of(Out (Function::*)(In...) const) {
    return {lanewise<Function, Out, In...>, kType<Out>, {kType<In>...}, sizeof...(In)};
  }

  std::unordered_map<std::string, Form> forms_;
};

void add_integer_forms(Forms& forms);
void add_bit_forms(Forms& forms);
void add_float_forms(Forms& forms);
void add_conversion_forms(Forms& forms);

/// Emits a form. The first operand gets the result.
void apply(Statement& statement, std::string_view name, Type type,
           const std::vector<Operand>& operands);
/// Emits a form whose result goes to a temporary register.
Operand compute(Statement& statement, std::string_view name, Type type,
                std::vector<Operand> inputs);

/// Takes the statement's rounding mode, which holds for what is emitted until `end`.
class Rounding {
 public:
  explicit Rounding(Statement& statement);
  void end();

 private:
  Statement& statement_;
  bool is_directed_;
};

}  // namespace simulator
