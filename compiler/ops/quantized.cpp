#include "compiler/ops/quantized.h"

#include <cmath>

#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "runtime/engine.h"

namespace tilestitch::ops {
namespace {

using ir::kHadamardBlock;
using ir::nibbles::kGroup;
using ir::nibbles::kGroupBytes;
using ir::nibbles::kLargestStep;

constexpr std::int64_t kHighest = 127;
constexpr std::int64_t kHighestNibble = 15;

bool is_rotated(Value x) { return provably_at_most(kHadamardBlock, x.size(-1)); }

Sym padded_length(Value x) {
  return x.size(-1) + mod(-x.size(-1), is_rotated(x) ? kHadamardBlock : most_terms(DType::u8));
}

Value with_last_axes(Value x, std::int64_t replaced, const Shape& sizes) {
  return reshape(x, concatenated(take(x.shape(), all_axes(x.rank() - replaced)), sizes));
}

Value into_nibbles(Value numbers) {
  // Clipping a group's extremes a little costs less than it gains for the others.
  constexpr double kSpanned = 0.96;
  const Sym count = floor_div(numbers.size(-1), kGroup);
  const Value groups = with_last_axes(numbers, 1, {count, kGroup});
  const Value top = reduce(Op::max, groups, {-1}, true);
  const Value bottom = reduce(Op::min, groups, {-1}, true);
  const auto rounded = [](Value x, Value low, Value high) {
    return clamp(unary(Op::round, x), low, high);
  };
  const Value step = rounded((top - bottom) * (kSpanned / kHighestNibble), like(top, 1.0),
                             like(top, kLargestStep));
  const Value span = step * kHighestNibble;
  const Value lowest =
      rounded((top + bottom - span) * 0.5, like(top, -kZeroPoint), like(top, kHighest) - span);
  const Value halves = rounded((groups - lowest) / step, like(top, 0.0), like(top, kHighestNibble));
  const Value bytes = slice(halves, -1, 0, kGroup / 2) +
                      slice(halves, -1, kGroup / 2, kGroup / 2) * (kHighestNibble + 1);
  const Value codes = cast(cast(concat({bytes, step, lowest}, -1), DType::i32), DType::u8);
  return with_last_axes(codes, 2, {count * kGroupBytes});
}

/// What an offset is for every value of the index, if that is one constant. It tries them all where
/// simplifying does not tell, as when a convolution's filters are reordered and put back.
std::optional<Sym> same_all_along(const Sym& offset, const Sym& index) {
  if (offset.is_constant()) return offset;
  if (index == 0 || !index.extent().is_constant()) return std::nullopt;
  const auto at = [&](std::int64_t i) { return recombine(offset.substitute({{index.name(), i}})); };
  Sym first = at(0);
  for (std::int64_t i = 0; i < index.extent().constant(); ++i) {
    if (!first.is_constant() || at(i) != first) return std::nullopt;
  }
  return first;
}

/// The stored rows that are just these weights.
std::optional<Quantized> stored_rows(Value weights) {
  if (!is_stored_quantized(weights)) return std::nullopt;
  const Value whole = under_casts(weights);
  Shape row = weights.shape();
  row[0] = whole.size(0);
  row.back() = padded_length(weights);
  if (row != whole.shape()) return std::nullopt;
  const Shape wanted = index_variables("w", weights.shape());
  const Shape strides = contiguous_strides(row);
  const Sym place = recombine(ir::offset_in(whole, strides, weights, wanted));
  const auto offset = same_all_along(place - flatten_index(wanted, row), wanted.back());
  if (!offset || mod(*offset, strides[0]) != 0) return std::nullopt;
  const Sym first = floor_div(*offset, strides[0]);
  const auto rows_of = [&](Value all) { return slice(all, 0, first, weights.size(0)); };
  return Quantized{rows_of(whole.node->operands[0]), rows_of(whole.node->operands[1])};
}

}  // namespace

Value rotate(Value x) {
  Shape after(x.rank(), 0);
  after.back() = padded_length(x) - x.size(-1);
  const Value padded = pad(x, Shape(x.rank(), 0), after, 0.0);
  return is_rotated(x) ? x.graph().add(Op::hadamard, {padded}) : padded;
}

Quantized before_rounding(Value x) {
  // The inverse of a smaller peak could overflow.
  constexpr double kLeastPeak = 1e-36;
  const Value rotated = rotate(x);
  // Row by row first, so that it joins the kernel that rotates.
  Value peak =
      is_rotated(x) ? reduce(Op::max, unary(Op::abs, rotated), {-1}, true) : unary(Op::abs, x);
  if (!is_rotated(x) || x.rank() > 2) peak = reduce(Op::max, peak, all_axes(x.rank(), {0}), true);
  // NaN and infinities pass through the scale, so the integers need not hold them.
  peak = with_number(Op::max, peak, kLeastPeak);
  const double lengthening = is_rotated(x) ? std::sqrt(kHadamardBlock) : 1;
  return {rotated * (like(x, kHighest) / peak), peak * (1 / (kHighest * lengthening))};
}

Quantized quantize(Value x, DType dtype) {
  const auto [numbers, scales] = before_rounding(x);
  // Above zero, adding a half and truncating is rounding.
  Value whole = cast(numbers + (kZeroPoint + 0.5), DType::i32);
  if (dtype != DType::u8) whole = whole - like(whole, kZeroPoint);
  return {cast(whole, dtype), scales};
}

bool suits_nibbles(const Shape& weights, std::int64_t matrices) {
  // No later layer evens out the errors in a vocabulary's scores, or in its embeddings.
  constexpr std::int64_t kSmallestVocabulary = 30'000;
  return provably_at_most(kHadamardBlock, weights.back()) &&
         !provably_at_most(kSmallestVocabulary * matrices, weights[0]);
}

Quantized quantize_weights(Value weights, Precision precision, std::int64_t matrices) {
  if (precision != Precision::int4 || !suits_nibbles(weights.shape(), matrices))
    return quantize(weights, DType::i8);
  const auto [numbers, scales] = before_rounding(weights);
  return {into_nibbles(numbers), scales};
}

Quantized weights_as_integers(Value weights, Precision precision, std::int64_t matrices) {
  if (const auto stored = stored_rows(weights)) return *stored;
  return quantize_weights(weights, is_stored_quantized(weights) ? Precision::int8 : precision,
                          matrices);
}

bool quantizing_table_pays(const Type& table) {
  constexpr std::int64_t kFewestRows = 4096;
  return math_type(table.dtype) == DType::f32 && provably_at_most(kFewestRows, table.shape[0]) &&
         provably_at_most(kHadamardBlock, table.shape[1]);
}

Value under_casts(Value value) {
  value = base_of(value);
  while (value.op() == Op::cast && is_float(value.dtype()))
    value = base_of(value.node->operands[0]);
  return value;
}

bool is_stored_quantized(Value weights) { return under_casts(weights).op() == Op::dequantize; }

Value integers_of(Value codes) {
  if (codes.dtype() == DType::i8) return codes;
  const Sym count = floor_div(codes.size(-1), kGroupBytes);
  const Value groups = with_last_axes(codes, 1, {count, 1, kGroupBytes});
  const auto bytes = [&](std::int64_t first, std::int64_t length) {
    return cast(slice(groups, -1, first, length), DType::i32);
  };
  const Value both = bytes(0, kGroup / 2);
  const Value shifts =
      cast(iota(codes.graph(), {2, 1}, 0), DType::i32) * like(both, std::int64_t{4});
  const Value halves = elementwise(Op::shift_right, {both, shifts}) & like(both, kHighestNibble);
  const Value step = with_number(Op::min, bytes(kGroup / 2, 1), kLargestStep);
  return with_last_axes(cast(bytes(kGroup / 2 + 1, 1) + step * halves, DType::i8), 3,
                        {count * kGroup});
}

Value dequantize(const Quantized& weights) {
  const Value integers = cast(integers_of(weights.codes), DType::f32);
  if (!is_rotated(integers)) return integers * weights.scales;
  // Without the flipped signs, the matrix is its own inverse.
  std::vector<float> flips(integers.size(-1).constant());
  for (std::size_t i = 0; i < flips.size(); ++i)
    flips[i] = ir::hadamard_sign(i % kHadamardBlock, 0);
  const Value signs = constant(integers.graph(), Tensor::from({std::ssize(flips)}, flips));
  return rotate(integers * signs) * signs * (weights.scales * (1 / std::sqrt(kHadamardBlock)));
}

}  // namespace tilestitch::ops
