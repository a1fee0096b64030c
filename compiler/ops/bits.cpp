// Kernels hold 16-bit floats as f32, so their bits are put together from those of an f32.
#include "compiler/ops/bits.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"

namespace tilestitch::ops {
namespace {

/// Between the fields of an f16 and those of an f32.
constexpr std::int64_t kExtraDigits = 13;
constexpr std::int64_t kExtraBias = 112 << 10;
constexpr std::int64_t kF16Infinity = 0x7c00;
constexpr std::int64_t kLeastNormalF16 = 0x400;
constexpr double kF16Step = 0x1p-24;

Value with_integer(Op op, Value x, std::int64_t number) { return with_number(op, x, number); }

Value bits_of_half(Value x) {
  const Value bits = unary(Op::bits_of, widen(x));
  const Value high = with_integer(Op::shift_right, bits, 16);
  if (x.dtype() == DType::bf16) return high;
  const Value size = unary(Op::abs, widen(x));
  const Value fields = with_integer(Op::shift_right, unary(Op::bits_of, size), kExtraDigits);
  const Value normal = with_integer(Op::sub, fields, kExtraBias);
  const Value finite = where(with_integer(Op::lt, normal, kLeastNormalF16),
                             cast(size * (1 / kF16Step), DType::i32), normal);
  return where(with_integer(Op::lt, normal, kF16Infinity), finite,
               with_integer(Op::bit_and, fields, 0x7fff)) |
         with_integer(Op::bit_and, high, 0x8000);
}

Value half_of_bits(Value bits, DType dtype) {
  const Value high = unary(Op::bits_of, with_integer(Op::shift_left, bits, 16));
  if (dtype == DType::bf16) return high;
  const Value fields = with_integer(Op::bit_and, bits, 0x7fff);
  const Value bias = where(with_integer(Op::lt, fields, kF16Infinity), like(bits, kExtraBias),
                           like(bits, 2 * kExtraBias));
  const Value normal =
      unary(Op::bits_of, with_integer(Op::shift_left, fields + bias, kExtraDigits));
  const Value size =
      where(with_integer(Op::lt, fields, kLeastNormalF16), fields * kF16Step, normal);
  return elementwise(Op::copysign, {size, high});
}

}  // namespace

Value bit_cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (size_of(x.dtype()) != size_of(dtype) || dtype == DType::boolean)
    fail("the bits of {} cannot be read as {}", x.dtype(), dtype);
  if (is_float(x.dtype())) x = is_half(x.dtype()) ? bits_of_half(x) : unary(Op::bits_of, x);
  if (is_half(dtype)) return cast(half_of_bits(cast(x, DType::i32), dtype), dtype);
  // Casts between integers wrap, which keeps the bits.
  return is_float(dtype) ? unary(Op::bits_of, x) : cast(x, dtype);
}

}  // namespace tilestitch::ops
