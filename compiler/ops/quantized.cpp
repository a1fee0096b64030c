#include "compiler/ops/quantized.h"

#include <cmath>
#include <limits>

#include "base/number.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

constexpr std::int64_t kHighest = 127;
/// What makes the integers unsigned.
constexpr std::int64_t kZeroPoint = 128;

Value integer(Value beside, std::int64_t number) {
  return literal(beside.graph(), number, DType::i32);
}

/// What each row of a product gains if kZeroPoint is added to its left operand.
Value share_of_zero_point(Value right) {
  return cast(reduce(Op::add, right, {0}, false), DType::i32) * integer(right, kZeroPoint);
}

}  // namespace

bool fits_an_engine(const Sym& depth, const Sym& columns) {
  constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (256 * kZeroPoint);
  return depth.is_constant() && columns.is_constant() && depth != 0 && depth.constant() <= kDeepest;
}

Value byte_matmul(Value left, Value right, const Target& target) {
  const Engine& engine = *int8_engine(target);
  const Sym padding = mod(-left.size(1), engine.terms);
  left = pad(left, {0, 0}, {0, padding}, 0.0);
  right = pad(right, {0, 0}, {padding, 0}, 0.0);
  if (left.dtype() == DType::u8 || engine.left != DType::u8)
    return packed_matmul(cast(left, engine.left), right, target);
  const Value shifted = cast(cast(left, DType::i32) + integer(left, kZeroPoint), DType::u8);
  return packed_matmul(shifted, right, target) - share_of_zero_point(right);
}

bool quantizing_pays(const Sym& depth, const Sym& columns, std::int64_t uses) {
  // For one row, in multiply-adds of f32, as measured with VNNI. They do not follow the target, so
  // that every CPU quantises the same products.
  constexpr std::int64_t kSpeedUp = 4;
  constexpr std::int64_t kPerRow = 1600;
  constexpr std::int64_t kPerElement = 32;
  constexpr std::int64_t kPerResult = 8;
  if (!fits_an_engine(depth, columns) || depth.constant() < ir::kHadamardBlock) return false;
  const std::int64_t padded = round_up(depth.constant(), ir::kHadamardBlock);
  const std::int64_t saved = depth.constant() - padded / kSpeedUp - kPerResult;
  return columns.constant() > (kPerRow + kPerElement * padded) / uses / saved;
}

Quantized quantize(Value x, DType dtype) {
  // The inverse of a smaller peak could overflow.
  constexpr double kLeastPeak = 1e-36;
  const bool rotates = provably_at_most(ir::kHadamardBlock, x.size(-1));
  Shape after(x.rank(), 0);
  after.back() = mod(-x.size(-1), rotates ? ir::kHadamardBlock : most_terms(DType::u8));
  Value padded = pad(x, Shape(x.rank(), 0), after, 0.0);
  Value peak = unary(Op::abs, x);
  if (rotates) {
    padded = x.graph().add(Op::hadamard, {padded});
    // Row by row first, so that it joins the kernel that rotates.
    peak = reduce(Op::max, unary(Op::abs, padded), {-1}, true);
  }
  if (!rotates || x.rank() > 2) peak = reduce(Op::max, peak, all_axes(x.rank(), {0}), true);
  // NaN and infinities pass through the scale, so the integers need not hold them.
  peak = with_number(Op::max, peak, kLeastPeak);
  // Above zero, adding a half and truncating is rounding.
  Value whole = cast(padded * (like(x, kHighest) / peak) + (kZeroPoint + 0.5), DType::i32);
  if (dtype != DType::u8) whole = whole - integer(x, kZeroPoint);
  const double lengthening = rotates ? std::sqrt(ir::kHadamardBlock) : 1;
  return {cast(whole, dtype), peak * (1 / (kHighest * lengthening))};
}

Value quantized_matmul(Value left, Value weight, const Target& target) {
  const Sym& columns = weight.size(0);
  const auto [integers, scales] = quantize(weight, DType::i8);
  const Value right = transpose(reshape(integers, {columns, left.size(1)}), 0, 1);
  Value sums = packed_matmul(left, right, target);
  if (left.dtype() == DType::u8) sums = sums - share_of_zero_point(right);
  return cast(sums, DType::f32) * reshape(scales, {columns});
}

}  // namespace tilestitch::ops
