#include "compiler/ops/elementwise.h"

#include "compiler/ops/random.h"
#include "compiler/ops/views.h"
#include "frontends/cpp/operators/call.h"
#include "tilestitch/operators.h"

namespace tilestitch {
namespace {

using namespace detail;
using ir::Op;

Value binary(Op op, const Operand& a, const Operand& b) {
  // PyTorch scales 16-bit floats by a number at its full precision.
  const auto operand = [&](const Operand& it, const Operand& other) {
    const bool is_precise = (op == Op::mul || op == Op::div || op == Op::pow) &&
                            !is_number(other) && is_half(value_of(other).dtype());
    return is_precise ? in(it, DType::f32) : in(it, &other);
  };
  const int number = is_number(a) == is_number(b) ? -1 : is_number(a) ? 0 : 1;
  const auto formula = [&](const Operands& x) {
    const auto literal = number >= 0 ? ops::as_literal(x[number]) : std::nullopt;
    if (!literal) return op == Op::div ? x[0] / x[1] : ops::elementwise(op, {x[0], x[1]});
    const ir::Value tensor = x[1 - number];
    if (op == Op::pow && number == 1) return ops::power(tensor, *literal);
    return ops::with_number(op, op == Op::div ? ops::to_float(tensor) : tensor, *literal,
                            number == 0);
  };
  return out(
      call(to_string(op), where_is(a), matched({operand(a, b), operand(b, a)}), {}, formula));
}

Value unary(Op op, const Operand& operand) {
  return call(to_string(op), {operand}, {},
              [&](const Operands& x) { return ops::unary(op, x[0]); });
}

Value drawn(const std::string& name, ir::Value (*draw)(ir::Value, const Shape&, DType),
            const Dims& shape, DType dtype, const Location& here) {
  const Attribution attribution(name, here);
  return out(call(
      name, here, {Trace::active().random_key()}, {{"shape", syms(shape)}, {"dtype", code(dtype)}},
      [&](const Operands& x) { return draw(x[0], x.node.get<Shape>("shape"), dtype); }));
}

}  // namespace

Value operator+(const Operand& a, const Operand& b) { return binary(Op::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(Op::sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(Op::mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(Op::div, a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary(Op::bit_and, a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary(Op::bit_or, a, b); }
Value operator<(const Operand& a, const Operand& b) { return binary(Op::lt, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return binary(Op::le, a, b); }
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
Value operator-(const Operand& x) { return unary(Op::neg, x); }
Value equal(const Operand& a, const Operand& b) { return binary(Op::eq, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(Op::max, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(Op::min, a, b); }
Value pow(const Operand& base, const Operand& exponent) { return binary(Op::pow, base, exponent); }
Value abs(const Operand& x) { return unary(Op::abs, x); }
Value floor(const Operand& x) { return unary(Op::floor, x); }
Value sqrt(const Operand& x) { return unary(Op::sqrt, x); }
Value exp(const Operand& x) { return unary(Op::exp, x); }
Value log(const Operand& x) { return unary(Op::log, x); }
Value tanh(const Operand& x) { return unary(Op::tanh, x); }
Value erf(const Operand& x) { return unary(Op::erf, x); }
Value sin(const Operand& x) { return unary(Op::sin, x); }
Value cos(const Operand& x) { return unary(Op::cos, x); }
Value clone(const Operand& x) { return out(in(x)); }

Value rsqrt(const Operand& x) {
  return call("rsqrt", {x}, {}, [](const Operands& v) { return ops::rsqrt(v[0]); });
}

Value cast(const Operand& x, DType dtype) {
  return call("cast", {x}, {{"dtype", code(dtype)}},
              [&](const Operands& v) { return ops::cast(v[0], dtype); });
}

Value where(const Operand& condition, const Operand& chosen, const Operand& otherwise) {
  return out(call("where", where_is(condition),
                  matched({in(condition), in(chosen, &otherwise), in(otherwise, &chosen)}), {},
                  [](const Operands& x) { return ops::where(x[0], x[1], x[2]); }));
}

Value literal(const Operand& number) { return out(in(number)); }

Value constant(const Tensor& elements, Location here) {
  const Attribution attribution("constant", here);
  const auto formula = [&](const Operands& x) {
    return std::vector{ops::constant(x.graph, elements)};
  };
  return out(record({"", {}, formula, true}, {}).front());
}

Value full(const Dims& shape, const Operand& number, DType dtype) {
  return out(call("full", where_is(number), {in(number, dtype)},
                  {{"shape", syms(shape)}, {"dtype", code(dtype)}}, [&](const Operands& x) {
                    return ops::expand(ops::cast(x[0], dtype), x.node.get<Shape>("shape"));
                  }));
}

Value arange(const Dim& count, Location here) {
  return out(call("arange", here, {}, {{"count", sym(count)}}, [](const Operands& x) {
    return ops::iota(x.graph, {x.node.get<Sym>("count")}, 0);
  }));
}

Value rand(const Dims& shape, DType dtype, Location here) {
  return drawn("rand", ops::uniform, shape, dtype, here);
}

Value randn(const Dims& shape, DType dtype, Location here) {
  return drawn("randn", ops::normal, shape, dtype, here);
}

Value dropout(const Operand& x, double probability) {
  const ir::Value value = in(x);
  const Attribution attribution("dropout", where_is(x));
  return out(call("dropout", where_is(x), {value, Trace::active().random_key()},
                  {{"probability", probability}}, [&](const Operands& v) {
                    const ir::Value chance = ops::literal(v.graph, 1 - probability, DType::f32);
                    return ops::dropout(v[0], ops::bernoulli(v[1], v[0].shape(), chance),
                                        probability);
                  }));
}

}  // namespace tilestitch
