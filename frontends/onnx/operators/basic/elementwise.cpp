// Arithmetic, comparisons, logic and casts.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

template <Op op>
Operands unary(Call& call) {
  return {ops::cast(ops::unary(op, call[0]), call[0].dtype())};
}

template <Op op>
Operands binary(Call& call) {
  return {broadcast_and_apply(call, op, {call[0], call[1]})};
}

template <Op op>
Operands swapped(Call& call) {
  return {broadcast_and_apply(call, op, {call[1], call[0]})};
}

template <Op op>
Operands of_all(Call& call) {
  Value total = call[0];
  for (const Value& it : call.inputs(1)) total = broadcast_and_apply(call, op, {total, it});
  return {total};
}

Operands mean_of_all(Call& call) {
  const Value total = of_all<Op::add>(call).front().tensor;
  return {ops::with_number(Op::div, total, static_cast<double>(call.input_count()))};
}

Operands modulo(Call& call) {
  if (call.flag("fmod")) return binary<Op::rem>(call);
  const std::vector<Value> both = call.builder().reconciled({call[0], call[1]});
  const Value rest = ops::remainder(both[0], both[1]);
  return {is_float(rest.dtype()) ? ops::elementwise(Op::copysign, {rest, both[1]}) : rest};
}

Operands power(Call& call) {
  const std::vector<Value> both = call.builder().reconciled({call[0], call[1]});
  const DType dtype = both[0].dtype();
  const bool is_real = is_float(dtype) || is_float(both[1].dtype());
  const DType wide = is_float(dtype) ? math_type(dtype) : is_real ? DType::f64 : DType::i64;
  const Value base = ops::expand(ops::cast(both[0], wide), ops::common_shape("Pow", both));
  const auto exponent = is_real ? ops::as_literal(both[1]) : std::nullopt;
  return {ops::cast(exponent ? ops::power(base, *exponent)
                             : ops::elementwise(Op::pow, {base, ops::cast(both[1], wide)}),
                    dtype)};
}

Operands reciprocal(Call& call) { return {ops::like(call[0], 1.0) / call[0]}; }

Operands sign(Call& call) {
  const Value x = call[0];
  const Value zero = ops::like(x, 0.0);
  return {ops::where(ops::less(zero, x), ops::like(x, 1.0),
                     ops::where(ops::less(x, zero), ops::like(x, -1.0), x))};
}

Operands bit_shift(Call& call) {
  call.attribute("direction");
  const bool goes_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return {
      broadcast_and_apply(call, goes_left ? Op::shift_left : Op::shift_right, {call[0], call[1]})};
}

Operands is_nan(Call& call) { return {ops::not_equal(call[0], call[0])}; }

Operands is_infinite(Call& call) {
  const Value x = call[0];
  const auto is = [&](const char* asked, Number infinity) {
    return ops::equal(x, ops::like(x, infinity)) &
           ops::literal(call.graph(), call.integer(asked, 1), DType::boolean);
  };
  return {is("detect_positive", highest(x.dtype())) | is("detect_negative", lowest(x.dtype()))};
}

Operands where(Call& call) {
  return {broadcast_and_apply(call, Op::select, {call[0], call[1], call[2]})};
}

Operands clip(Call& call) {
  const auto bound = [&](const char* name, int input) -> std::optional<Value> {
    const auto given = call.moved(name, input);
    return given ? std::optional(ops::reshape(*given, {})) : std::nullopt;
  };
  return {ops::clamp(call[0], bound("min", 1), bound("max", 2))};
}

Operands cast(Call& call) { return {ops::cast(call.codes(0), call.dtype("to"))}; }
Operands cast_like(Call& call) { return {ops::cast(call.codes(0), call[1].dtype())}; }

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", unary<Op::abs>},
      {"Acos", unary<Op::acos>},
      {"Acosh", unary<Op::acosh>},
      {"Asin", unary<Op::asin>},
      {"Asinh", unary<Op::asinh>},
      {"Atan", unary<Op::atan>},
      {"Atanh", unary<Op::atanh>},
      {"Ceil", unary<Op::ceil>},
      {"Cos", unary<Op::cos>},
      {"Cosh", unary<Op::cosh>},
      {"Erf", unary<Op::erf>},
      {"Exp", unary<Op::exp>},
      {"Expm1", unary<Op::expm1>},
      {"Floor", unary<Op::floor>},
      {"Log", unary<Op::log>},
      {"Log1p", unary<Op::log1p>},
      {"Neg", unary<Op::neg>},
      {"Round", unary<Op::round>},
      {"Sin", unary<Op::sin>},
      {"Sinh", unary<Op::sinh>},
      {"Sqrt", unary<Op::sqrt>},
      {"Tan", unary<Op::tan>},
      {"Tanh", unary<Op::tanh>},
      {"Not", unary<Op::bit_not>},
      {"BitwiseNot", unary<Op::bit_not>},
      {"Reciprocal", reciprocal},
      {"Sign", sign},
      {"Add", binary<Op::add>},
      {"Sub", binary<Op::sub>},
      {"Mul", binary<Op::mul>},
      {"Div", binary<Op::div>},
      {"Mod", modulo, "fmod"},
      {"Pow", power},
      {"Sum", of_all<Op::add>},
      {"Max", of_all<Op::max>},
      {"Min", of_all<Op::min>},
      {"Mean", mean_of_all},
      {"And", binary<Op::bit_and>},
      {"Or", binary<Op::bit_or>},
      {"Xor", binary<Op::bit_xor>},
      {"BitwiseAnd", binary<Op::bit_and>},
      {"BitwiseOr", binary<Op::bit_or>},
      {"BitwiseXor", binary<Op::bit_xor>},
      {"BitShift", bit_shift, "direction"},
      {"Equal", binary<Op::eq>},
      {"Less", binary<Op::lt>},
      {"LessOrEqual", binary<Op::le>},
      {"Greater", swapped<Op::lt>},
      {"GreaterOrEqual", swapped<Op::le>},
      {"IsNaN", is_nan},
      {"IsInf", is_infinite, "detect_negative detect_positive"},
      {"Where", where},
      {"Clip", clip, "min max"},
      {"Cast", cast, "to saturate round_mode"},
      {"CastLike", cast_like, "saturate round_mode"},
  };
}

}  // namespace tilestitch::onnx
