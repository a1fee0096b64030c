#include "compiler/ops/random.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/check.h"
#include "compiler/ops/doubling.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

int digits_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return 11;
    case DType::bf16: return 8;
    case DType::f32: return std::numeric_limits<float>::digits;
    case DType::f64: return std::numeric_limits<double>::digits;
    default: fail("random fractions cannot be {}", dtype);
  }
}

/// Takes as many of the lowest bits as the dtype has digits, so no fraction rounds up to 1.
Value fraction(Value bits, DType dtype) {
  const int digits = digits_of(dtype);
  if (dtype != DType::f64) bits = cast(bits, DType::i32);
  const Value whole = bits & like(bits, (std::int64_t{1} << digits) - 1);
  return cast(cast(whole, math_type(dtype)) * std::ldexp(1.0, -digits), dtype);
}

}  // namespace

Value random_key(Value seed, std::int64_t stream) {
  return elementwise(Op::threefry, {seed, like(seed, stream)});
}

Value random_bits(Value key, const Shape& shape) {
  const Value counters = reshape(iota(key.graph(), {element_count(shape)}, 0), shape);
  return elementwise(Op::threefry, {key, counters});
}

Value uniform(Value key, const Shape& shape, DType dtype) {
  return fraction(random_bits(key, shape), dtype);
}

/// The Box-Muller transform.
Value normal(Value key, const Shape& shape, DType dtype) {
  const Value bits = random_bits(key, shape);
  const Value more = dtype == DType::f64 ? random_bits(random_key(key, -1), shape)
                                         : with_number(Op::shift_right, bits, std::int64_t{32});
  const Value positive = -fraction(bits, math_type(dtype)) + 1.0;
  const Value radius = unary(Op::sqrt, unary(Op::log, positive) * -2.0);
  const Value angle = fraction(more, math_type(dtype)) * (2 * std::numbers::pi);
  return cast(radius * unary(Op::cos, angle), dtype);
}

Value random_integers(Value key, const Shape& shape, Value low, Value high) {
  const Value positive = random_bits(key, shape) & like(key, highest(DType::i64));
  return elementwise(Op::rem, {positive, high - low}) + low;
}

Value bernoulli(Value key, const Shape& shape, Value probability) {
  const DType dtype = probability.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return less(uniform(key, shape, dtype), cast(probability, dtype));
}

/// A sample is the number of cumulative weights that a uniform number has passed.
Value categorical(Value key, Value weights, const Sym& count) {
  const Sym last = weights.size(-1) - 1;
  Shape shape = weights.shape();
  shape.back() = count;
  const Value bounds = scan(Op::add, cast(weights, DType::f64), -1);
  const Value drawn = uniform(key, shape, DType::f64) * slice(bounds, -1, last, 1);
  return search_sorted(slice(bounds, -1, 0, last), drawn, true);
}

Value dropout(Value x, Value kept, double probability) {
  const bool is_valid = probability >= 0 && probability <= 1;
  if (!is_valid || !is_float(x.dtype())) {
    fail("dropout({}): it needs floats, and a probability from 0 to 1, not {}", x.type(),
         probability);
  }
  return x * cast(kept, x.dtype()) * (probability == 1 ? 0 : 1 / (1 - probability));
}

}  // namespace tilestitch::ops
