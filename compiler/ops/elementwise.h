#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

Value cast(Value x, DType dtype);
/// Casts 16-bit floats to the type that they are computed in.
Value widen(Value x);
/// Casts integers and bool to f32.
Value to_float(Value x);

/// The primitive that does `op` on this type: arithmetic on bool is logic.
Op for_dtype(Op op, DType dtype);

/// Applies an elementwise primitive, after broadcasting and promoting its operands.
Value elementwise(Op op, std::vector<Value> operands);
/// The same for a tensor and a plain number, in either order.
Value with_number(Op op, Value x, Number number, bool number_first = false);

Value where(Value condition, Value chosen, Value otherwise);
/// Division of real numbers, even for integers.
Value true_divide(Value a, Value b);
/// Division that rounds down, and its remainder, which has the sign of the divisor.
Value floor_divide(Value a, Value b);
Value remainder(Value a, Value b);
/// Small exponents become multiplications and roots, as in PyTorch.
Value power(Value x, Number exponent);
Value rsqrt(Value x);
/// `high` wins over a greater `low`. Integers are compared as i64, so that a bound outside the
/// range of a narrow dtype does not wrap around.
Value clamp(Value x, std::optional<Value> low, std::optional<Value> high);

/// A literal of x's dtype.
inline Value like(Value x, Number number) { return literal(x.graph(), number, x.dtype()); }
inline Value unary(Op op, Value x) { return elementwise(op, {x}); }
inline Value less(Value a, Value b) { return elementwise(Op::lt, {a, b}); }
inline Value equal(Value a, Value b) { return elementwise(Op::eq, {a, b}); }
inline Value not_equal(Value a, Value b) { return elementwise(Op::ne, {a, b}); }

}  // namespace tilestitch::ops

// Arithmetic, so that decompositions read like their formulas.
namespace tilestitch::ir {

inline Value operator-(Value x) { return ops::unary(Op::neg, x); }
inline Value operator+(Value a, Value b) { return ops::elementwise(Op::add, {a, b}); }
inline Value operator-(Value a, Value b) { return ops::elementwise(Op::sub, {a, b}); }
inline Value operator*(Value a, Value b) { return ops::elementwise(Op::mul, {a, b}); }
inline Value operator/(Value a, Value b) { return ops::true_divide(a, b); }
inline Value operator&(Value a, Value b) { return ops::elementwise(Op::bit_and, {a, b}); }
inline Value operator|(Value a, Value b) { return ops::elementwise(Op::bit_or, {a, b}); }
inline Value operator+(Value a, double b) { return ops::with_number(Op::add, a, b); }
inline Value operator*(Value a, double b) { return ops::with_number(Op::mul, a, b); }

}  // namespace tilestitch::ir
