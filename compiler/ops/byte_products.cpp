#include "compiler/ops/byte_products.h"

#include <limits>

#include "base/number.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/panels.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// What each row of a product gains if kZeroPoint is added to its left operand.
Value share_of_zero_point(Value right) {
  const Value sums = cast(reduce(Op::add, right, {-2}, true), DType::i32);
  return sums * like(sums, kZeroPoint);
}

}  // namespace

bool fits_an_engine(const Sym& depth, const Sym& columns) {
  constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (256 * kZeroPoint);
  return depth.is_constant() && columns.is_constant() && depth != 0 && depth.constant() <= kDeepest;
}

Value byte_matmul(Value left, Value right, const Target& target) {
  const Engine& engine = *int8_engine(target, are_small_codes(right));
  const Sym padding = mod(-left.size(1), engine.terms);
  left = pad(left, {0, 0}, {0, padding}, 0.0);
  right = pad(right, {0, 0}, {padding, 0}, 0.0);
  if (left.dtype() == engine.left || bytes_of(engine.left) > 1)
    return packed_matmul(cast(left, engine.left), right, target);
  // Flipping the top bit moves a byte from one range into the other.
  const Value moved = with_number(Op::bit_xor, cast(left, DType::u8), kZeroPoint);
  const Value sums = packed_matmul(cast(moved, engine.left), right, target);
  return elementwise(engine.left == DType::u8 ? Op::sub : Op::add,
                     {sums, share_of_zero_point(right)});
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

Value quantized_matmul(Value left, const Quantized& weights, const Target& target) {
  const Shape batch = batch_of(left);
  const Sym columns = floor_div(weights.codes.size(0), element_count(batch));
  const Value codes = reshape(weights.codes, concatenated(batch, {columns, -1}));
  const Value right = transpose(integers_of(codes), -2, -1);
  Value sums = codes.dtype() == DType::i8 || !batch.empty()
                   ? packed_matmul(left, right, target)
                   : packed_matmul_of_nibbles(left, codes, target);
  if (left.dtype() == DType::u8) sums = sums - share_of_zero_point(right);
  return cast(sums, DType::f32) * reshape(weights.scales, concatenated(batch, {1, columns}));
}

}  // namespace tilestitch::ops
