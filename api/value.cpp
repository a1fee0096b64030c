// The public operators. Each hands its operands to compiler/ops, which all front ends share.
#include "tilestitch/value.h"

#include "api/trace.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch {
namespace {

using detail::Trace;
using ir::Op;

ir::Value in(const Value& value) { return Trace::unwrap(value); }
Value out(ir::Value value) { return Trace::wrap(value); }

/// A number becomes a literal of rank 0, which yields to the type of any tensor beside it.
ir::Value as_tensor(const Operand& operand, const Operand& beside) {
  const auto content = Trace::unwrap(operand);
  if (const auto* value = std::get_if<ir::Value>(&content)) return *value;
  const auto number = std::get<Number>(content);
  DType dtype = std::holds_alternative<double>(number) ? DType::f32 : DType::i64;
  const auto other = Trace::unwrap(beside);
  if (const auto* value = std::get_if<ir::Value>(&other)) {
    if (category_of(value->dtype()) >= category_of(dtype)) dtype = value->dtype();
  }
  return ops::literal(Trace::graph(), number, dtype);
}

Value binary(Op op, const Operand& a, const Operand& b) {
  const auto left = Trace::unwrap(a);
  const auto right = Trace::unwrap(b);
  if (left.index() == right.index()) {
    const ir::Value x = as_tensor(a, b);
    const ir::Value y = as_tensor(b, a);
    return out(op == Op::div ? x / y : ops::elementwise(op, {x, y}));
  }
  const bool number_first = std::holds_alternative<Number>(left);
  const auto x = std::get<ir::Value>(number_first ? right : left);
  const auto number = std::get<Number>(number_first ? left : right);
  if (op == Op::pow && !number_first) return out(ops::power(x, number));
  return out(ops::with_number(op, op == Op::div ? ops::to_float(x) : x, number, number_first));
}

Value unary(Op op, const Value& x) { return out(ops::unary(op, in(x))); }

}  // namespace

Value::Value(const Tensor& weight) : Value(Trace::capture(weight)) {}
DType Value::dtype() const { return in(*this).dtype(); }
Sizes Value::shape() const { return evaluate(in(*this).shape(), {}); }

Value operator+(const Operand& a, const Operand& b) { return binary(Op::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(Op::sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(Op::mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(Op::div, a, b); }
Value operator<(const Operand& a, const Operand& b) { return binary(Op::lt, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return binary(Op::le, a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value operator-(const Value& x) { return unary(Op::neg, x); }
Value equal(const Operand& a, const Operand& b) { return binary(Op::eq, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(Op::max, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(Op::min, a, b); }
Value pow(const Operand& base, const Operand& exponent) { return binary(Op::pow, base, exponent); }
Value cast(const Value& x, DType dtype) { return out(ops::cast(in(x), dtype)); }
Value abs(const Value& x) { return unary(Op::abs, x); }
Value sqrt(const Value& x) { return unary(Op::sqrt, x); }
Value rsqrt(const Value& x) { return out(ops::rsqrt(in(x))); }
Value exp(const Value& x) { return unary(Op::exp, x); }
Value log(const Value& x) { return unary(Op::log, x); }
Value tanh(const Value& x) { return unary(Op::tanh, x); }
Value erf(const Value& x) { return unary(Op::erf, x); }
Value sin(const Value& x) { return unary(Op::sin, x); }
Value cos(const Value& x) { return unary(Op::cos, x); }

Value where(const Value& condition, const Operand& chosen, const Operand& otherwise) {
  const ir::Value first = as_tensor(chosen, otherwise);
  return out(ops::where(in(condition), first, as_tensor(otherwise, chosen)));
}

Value reshape(const Value& x, const Sizes& shape) {
  return out(ops::reshape(in(x), to_shape(shape)));
}
Value permute(const Value& x, const Sizes& axes) { return out(ops::permute(in(x), axes)); }

Value transpose(const Value& x, std::int64_t first_axis, std::int64_t second_axis) {
  return out(ops::transpose(in(x), first_axis, second_axis));
}

Value broadcast_to(const Value& x, const Sizes& shape) {
  return out(ops::expand(in(x), to_shape(shape)));
}

Value narrow(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t length) {
  return out(ops::slice(in(x), axis, start, length));
}

Value concat(const std::vector<Value>& parts, std::int64_t axis) {
  std::vector<ir::Value> values;
  values.reserve(parts.size());
  for (const Value& part : parts) values.push_back(in(part));
  return out(ops::concat(values, axis));
}

Value arange(std::int64_t count) { return out(ops::iota(Trace::graph(), {count}, 0)); }

Value embedding(const Value& table, const Value& indices) {
  return out(ops::index(in(table), {in(indices)}, false));
}

Value sum(const Value& x, const Sizes& axes, bool keep) {
  return out(ops::reduce(Op::add, in(x), axes, keep));
}
Value amax(const Value& x, const Sizes& axes, bool keep) {
  return out(ops::reduce(Op::max, in(x), axes, keep));
}
Value amin(const Value& x, const Sizes& axes, bool keep) {
  return out(ops::reduce(Op::min, in(x), axes, keep));
}
Value mean(const Value& x, const Sizes& axes, bool keep) {
  return out(ops::mean(in(x), axes, keep));
}

Value argmax(const Value& x, std::int64_t axis, bool keep) {
  return out(ops::position_of(Op::max, in(x), axis, keep));
}

Value matmul(const Value& a, const Value& b) { return out(ops::matmul(in(a), in(b))); }
Value relu(const Value& x) { return out(ops::relu(in(x))); }
Value sigmoid(const Value& x) { return out(ops::sigmoid(in(x))); }
Value silu(const Value& x) { return out(ops::silu(in(x))); }
Value gelu(const Value& x) { return out(ops::gelu(in(x), false)); }
Value softmax(const Value& x, std::int64_t axis) { return out(ops::softmax(in(x), axis)); }
Value log_softmax(const Value& x, std::int64_t axis) { return out(ops::log_softmax(in(x), axis)); }

Value layer_norm(const Value& x, const Value& weight, const Value& bias, double epsilon) {
  return out(ops::layer_norm(in(x), in(weight).rank(), in(weight), in(bias), epsilon).output);
}

Value rms_norm(const Value& x, const Value& weight, double epsilon) {
  return out(ops::rms_norm(in(x), in(weight), epsilon));
}

Value attention(const Value& query, const Value& key, const Value& value,
                const AttentionOptions& options) {
  const auto mask = options.mask ? std::optional(in(*options.mask)) : std::nullopt;
  return out(ops::attention(in(query), in(key), in(value), mask, options.causal, options.scale));
}

}  // namespace tilestitch
