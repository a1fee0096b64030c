#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "frontends/cpp/tracer/calls.h"

// What the public operators are written with. Each hands its operands to compiler/ops, which all
// front ends share.
namespace tilestitch::detail {

/// A number becomes a literal of rank 0: an f32 or an i64, unless a tensor `beside` it has a dtype
/// that can hold its kind.
ir::Value in(const Operand& operand, const Operand* beside = nullptr);
/// A number becomes a literal of that dtype.
ir::Value in(const Operand& operand, DType dtype);
Value value_of(const Operand& operand);
bool is_number(const Operand& operand);

/// Operands that are to broadcast. Where two sizes differ and depend on data, the program checks
/// that they are equal.
std::vector<ir::Value> matched(std::vector<ir::Value> operands);

inline Value out(ir::Value value) { return Trace::active().wrap(value); }
inline Sym sym(const Dim& dim) { return Trace::active().symbols().to_sym(dim); }
inline Shape syms(const Dims& dims) { return Trace::active().symbols().to_syms(dims); }
inline const Location& where_is(const Operand& operand) { return Trace::location_of(operand); }

/// Records an operator whose formula gives one value.
template <class Formula>
ir::Value call(const std::string& name, const Location& location,
               const std::vector<ir::Value>& operands, ir::Attributes attributes,
               const Formula& formula) {
  const Attribution attribution(name, location);
  const auto listed = [&](const Operands& x) { return std::vector{formula(x)}; };
  return record({name, std::move(attributes), listed}, operands).front();
}

/// The same, for Operands.
template <class Formula>
Value call(const std::string& name, std::initializer_list<Operand> operands,
           ir::Attributes attributes, const Formula& formula) {
  std::vector<ir::Value> values;
  for (const Operand& operand : operands) values.push_back(in(operand));
  return out(call(name, where_is(*operands.begin()), values, std::move(attributes), formula));
}

/// Flags and dtypes travel as integer attributes.
inline Sym flag(bool value) { return value ? 1 : 0; }
inline Sym code(DType dtype) { return static_cast<std::int64_t>(dtype); }

}  // namespace tilestitch::detail
