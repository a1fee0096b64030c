#include "compiler/ops/elementwise.h"

#include <optional>

#include "base/check.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

bool rounds(Op op) {
  return op == Op::floor || op == Op::ceil || op == Op::trunc || op == Op::round;
}

/// Whether a truncated remainder has the wrong sign for a floored one.
Value overshoots(Value rest, Value divisor) {
  const Value zero = like(rest, 0.0);
  return not_equal(rest, zero) & not_equal(less(rest, zero), less(divisor, zero));
}

/// PyTorch's result type: a value of rank 0 raises the category, but not the width.
DType common_dtype(const std::vector<Value>& values) {
  std::optional<DType> of_arrays;
  DType of_scalars = DType::boolean;
  for (const Value& value : values) {
    if (value.rank() == 0) {
      of_scalars = promote(of_scalars, value.dtype());
    } else {
      of_arrays = promote(of_arrays.value_or(DType::boolean), value.dtype());
    }
  }
  return of_arrays && category_of(*of_arrays) >= category_of(of_scalars) ? *of_arrays : of_scalars;
}

}  // namespace

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.graph().add(Op::cast, {x}, {}, {dtype});
}

Value widen(Value x) { return cast(x, math_type(x.dtype())); }

Value to_float(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::f32); }

Op for_dtype(Op op, DType dtype) {
  if (dtype != DType::boolean) return op;
  if (op == Op::add || op == Op::max) return Op::bit_or;
  return op == Op::mul || op == Op::min ? Op::bit_and : op;
}

Value elementwise(Op op, std::vector<Value> operands) {
  const ir::OpInfo& facts = info(op);
  if (facts.family != ir::Family::elementwise || op == Op::cast ||
      std::ssize(operands) != facts.arity) {
    fail("{} is not an elementwise operator of {} operands", op, operands.size());
  }
  if (op == Op::select) return where(operands[0], operands[1], operands[2]);
  DType dtype = common_dtype(operands);
  if (!is_float(dtype) && rounds(op)) return operands[0];
  if (!is_float(dtype) && !facts.accepts(DType::i64)) dtype = DType::f32;
  if (dtype == DType::boolean && (op == Op::lt || op == Op::le)) dtype = DType::u8;
  const Shape shape = common_shape(facts.name, operands);
  for (Value& operand : operands) operand = expand(cast(operand, dtype), shape);
  Graph& graph = operands[0].graph();
  return graph.add(for_dtype(op, dtype), std::move(operands));
}

Value with_number(Op op, Value x, Number number, bool number_first) {
  if (std::holds_alternative<double>(number)) x = to_float(x);
  if (x.dtype() == DType::boolean) x = cast(x, DType::i64);
  const DType dtype = x.dtype();
  // PyTorch scales 16-bit floats by the number at full precision, but rounds it everywhere else.
  if (op == Op::mul || op == Op::div) x = widen(x);
  const Value other = like(x, number);
  const Value result = number_first ? elementwise(op, {other, x}) : elementwise(op, {x, other});
  return is_half(dtype) && !is_comparison(op) ? cast(result, dtype) : result;
}

Value where(Value condition, Value chosen, Value otherwise) {
  const Shape shape = common_shape("where", {condition, chosen, otherwise});
  const DType dtype = common_dtype({chosen, otherwise});
  return condition.graph().add(Op::select,
                               {expand(condition, shape), expand(cast(chosen, dtype), shape),
                                expand(cast(otherwise, dtype), shape)});
}

Value true_divide(Value a, Value b) {
  if (is_float(common_dtype({a, b}))) return elementwise(Op::div, {a, b});
  return elementwise(Op::div, {to_float(a), to_float(b)});
}

Value floor_divide(Value a, Value b) {
  const DType dtype = common_dtype({a, b});
  a = widen(cast(a, dtype));
  b = widen(cast(b, dtype));
  const Value rest = elementwise(Op::rem, {a, b});
  const Value correction = cast(overshoots(rest, b), a.dtype());
  if (!is_float(dtype)) return elementwise(Op::div, {a, b}) - correction;
  // floor(a / b) can be one too high, when the quotient rounds up to a whole number.
  const Value whole = unary(Op::round, (a - rest) / b - correction);
  const Value zero = like(a, 0.0);
  const Value signed_whole =
      where(equal(whole, zero), elementwise(Op::copysign, {zero, a / b}), whole);
  return cast(where(equal(b, zero), a / b, signed_whole), dtype);
}

Value remainder(Value a, Value b) {
  const Value rest = elementwise(Op::rem, {a, b});
  b = cast(b, rest.dtype());
  return where(overshoots(rest, b), rest + b, rest);
}

Value power(Value x, Number exponent) {
  if (std::holds_alternative<double>(exponent)) x = to_float(x);
  if (x.dtype() == DType::boolean) x = cast(x, DType::i64);
  const double e = as_double(exponent);
  if (!is_float(x.dtype()) && e < 0) fail("pow({}): an integer has no negative powers", x.type());
  const Value base = widen(x);
  const auto raised = [&] {
    if (e == 1) return base;
    if (e == 2) return base * base;
    if (e == 3) return base * base * base;
    if (e == 0.5) return unary(Op::sqrt, base);
    if (e == -0.5) return rsqrt(base);
    if (e == -1) return like(base, 1.0) / base;
    if (e == -2) return like(base, 1.0) / (base * base);
    return elementwise(Op::pow, {base, widen(like(x, exponent))});
  };
  return cast(raised(), x.dtype());
}

Value rsqrt(Value x) {
  x = to_float(x);
  const Value root = unary(Op::sqrt, widen(x));
  return cast(like(root, 1.0) / root, x.dtype());
}

Value clamp(Value x, std::optional<Value> low, std::optional<Value> high) {
  Value result = is_float(x.dtype()) ? x : cast(x, DType::i64);
  if (low) result = elementwise(Op::max, {cast(*low, result.dtype()), result});
  if (high) result = elementwise(Op::min, {cast(*high, result.dtype()), result});
  return cast(result, x.dtype());
}

}  // namespace tilestitch::ops
