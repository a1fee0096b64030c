#include "frontends/cpp/operators/call.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::detail {

bool is_number(const Operand& operand) {
  return !std::holds_alternative<Value>(Trace::content_of(operand));
}

ir::Value in(const Operand& operand, DType dtype) {
  Trace& trace = Trace::active();
  const auto& content = Trace::content_of(operand);
  if (const auto* value = std::get_if<Value>(&content)) return trace.read(*value);
  const auto* dim = std::get_if<Dim>(&content);
  if (dim != nullptr && !dim->is_constant()) {
    return ops::cast(ops::size_value(trace.graph(), sym(*dim)), dtype);
  }
  const Number number = dim != nullptr ? Number(sym(*dim).constant()) : std::get<double>(content);
  const ir::Value literal = ops::literal(trace.graph(), number, dtype);
  trace.note_if_known(*literal.node);
  return literal;
}

ir::Value in(const Operand& operand, const Operand* beside) {
  DType dtype =
      std::holds_alternative<double>(Trace::content_of(operand)) ? DType::f32 : DType::i64;
  if (beside != nullptr && !is_number(*beside)) {
    const DType other = value_of(*beside).dtype();
    if (category_of(other) >= category_of(dtype)) dtype = other;
  }
  return in(operand, dtype);
}

std::vector<ir::Value> matched(std::vector<ir::Value> operands) {
  Trace& trace = Trace::active();
  std::map<std::int64_t, Sym> common;  // By axis, from the end.
  for (ir::Value& operand : operands) {
    for (std::int64_t axis = -operand.rank(); axis < 0; ++axis) {
      const Sym size = operand.size(axis);
      if (size == 1) continue;
      const Sym& wanted = common.try_emplace(axis, size).first->second;
      if (!trace.graph().depends_on_data(size - wanted)) continue;
      trace.symbols().require(Guard::equal(size, wanted));
      operand = ops::slice(operand, axis, 0, wanted);
    }
  }
  return operands;
}

Value value_of(const Operand& operand) {
  return is_number(operand) ? out(in(operand)) : std::get<Value>(Trace::content_of(operand));
}

}  // namespace tilestitch::detail
