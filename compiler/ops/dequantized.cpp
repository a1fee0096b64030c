#include "compiler/ops/dequantized.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "compiler/ir/view_index.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "runtime/engine.h"

namespace tilestitch::ops {
namespace {

/// Whether arithmetic on bytes neither wraps in it nor loses digits that matter.
bool is_roomy(DType dtype) { return bytes_of(dtype) >= bytes_of(DType::f32); }

bool is_single(Value value) { return element_count(base_of(value).shape()) == 1; }

bool is_blank(Value value) {
  const auto number = as_literal(value);
  return number && as_double(*number) == 0;
}

/// What a view shows, or what a concat surrounds with zeros.
std::optional<Value> shown_by(Value value) {
  const std::vector<Value>& parts = value.node->operands;
  if (value.node->family() == ir::Family::view) return parts[0];
  if (value.op() != Op::concat || std::ranges::count_if(parts, is_blank) + 1 != std::ssize(parts))
    return std::nullopt;
  return *std::ranges::find_if_not(parts, is_blank);
}

/// The zero point, if it is one number that the codes' own dtype holds.
std::optional<double> zero_code(const Dequantized& floats) {
  const auto zero = floats.zero ? as_literal(*floats.zero) : Number(0.0);
  if (!zero || as_double(convert(*zero, origin_dtype(floats.codes))) != as_double(*zero))
    return std::nullopt;
  return as_double(*zero);
}

bool zero_is_some_code(const Dequantized& floats) {
  return zero_code(floats) || origin_dtype(floats.zero.value()) == origin_dtype(floats.codes);
}

bool is_padded(const Dequantized& floats) {
  return std::ranges::count(floats.views, Op::concat, &Value::op) > 0;
}

/// What moves codes from the range of their dtype into that of another.
double shift_between(Value codes, DType to) {
  if (origin_dtype(codes) == to || !is_byte(to)) return 0;
  if (to == DType::i8 && are_small_codes(as_bytes(codes))) return -kLargestSmallWeight;
  return to == DType::u8 ? kZeroPoint : -kZeroPoint;
}

std::optional<Value> parameter_along(const Dequantized& floats, Value parameter,
                                     std::int64_t axis) {
  if (is_single(parameter)) return reshape(base_of(parameter), {});
  return without_repeats(seen_through(floats.views, parameter), {axis});
}

}  // namespace

Value fields_of(Value bytes, std::int64_t bits) {
  if (bits == 8) return bytes;
  const Value places = cast(iota(bytes.graph(), {8 / bits}, 0), DType::u8);
  const Value shifted = elementwise(
      Op::shift_right,
      {reshape(bytes, concatenated(bytes.shape(), {1})), with_number(Op::mul, places, bits)});
  Shape shape = bytes.shape();
  shape.back() = shape.back() * (8 / bits);
  // Passes know nibbles by the mask.
  return reshape(with_number(Op::bit_and, shifted, (std::int64_t{1} << bits) - 1), shape);
}

std::pair<std::int64_t, std::int64_t> range_of_small_codes(DType bytes) {
  const std::int64_t middle = bytes == DType::u8 ? kLargestSmallWeight : 0;
  return {middle - kLargestSmallWeight, middle + kLargestSmallWeight};
}

Value as_small_codes(Value bytes) {
  const auto [least, most] = range_of_small_codes(bytes.dtype());
  return with_number(Op::min, with_number(Op::max, bytes, least), most);
}

bool are_small_codes(Value bytes) {
  while (const auto shown = shown_by(bytes)) bytes = *shown;
  const auto bounds = [](Value it, Op op, std::int64_t bound) {
    return it.op() == op && as_literal(it.node->operands[1]) == Number(bound);
  };
  const auto [least, most] = range_of_small_codes(bytes.dtype());
  return is_byte(bytes.dtype()) && bounds(bytes, Op::min, most) &&
         bounds(bytes.node->operands[0], Op::max, least);
}

Value seen_through(const std::vector<Value>& views, Value x, std::optional<Value> fill) {
  for (const Value& view : views) {
    std::vector<Value> operands = view.node->operands;
    for (Value& it : operands) {
      const bool pads = view.op() == Op::concat && is_blank(it);
      it = pads ? expand(fill ? *fill : like(x, 0.0), it.shape()) : x;
    }
    x = x.graph().add(view.op(), operands, view.node->attributes, {x.dtype(), view.shape()});
  }
  return x;
}

DType origin_dtype(Value value) {
  value = base_of(value);
  while (value.op() == Op::cast && bytes_of(value.dtype()) > 1)
    value = base_of(value.node->operands[0]);
  return value.dtype();
}

Value as_bytes(Value value) {
  if (is_byte(value.dtype())) return value;
  const Value bytes = as_bytes(value.node->operands[0]);
  return value.op() == Op::cast ? bytes : seen_through({value}, bytes);
}

std::optional<Value> without_repeats(Value value, const Axes& axes) {
  const Value base = base_of(value);
  const Shape index = index_variables("r", value.shape());
  const Sym place = recombine(ir::offset_in(base, contiguous_strides(base.shape()), value, index));
  Shape shape = value.shape();
  Shape strides;
  for (std::int64_t axis = 0; axis < value.rank(); ++axis) {
    const auto stride = index[axis] == 0 ? 0 : place.stride_along(index[axis]);
    if (!stride || (*stride != 0 && std::ranges::count(axes, axis) > 0)) return std::nullopt;
    if (*stride == 0) shape[axis] = 1;
    strides.push_back(*stride);
  }
  const Sym offset = place - offset_at(index, strides);
  // A strided view counts as repeating elements, which keeps arithmetic from being inlined.
  if (element_count(shape) == element_count(base.shape()) && place == flatten_index(index, shape))
    return reshape(base, shape);
  return strided(base, shape, strides, offset);
}

Value Dequantized::codes_in(DType dtype) const {
  Value bytes = as_bytes(codes);
  const double shift = shift_between(bytes, dtype);
  // This goes below the views, so that a product can read windows where they lie.
  if (shift == -kLargestSmallWeight) {
    bytes = as_small_codes(cast(bytes - like(bytes, -shift), dtype));
  } else if (shift != 0) {
    bytes = with_number(Op::bit_xor, cast(bytes, DType::u8), kZeroPoint);
  }
  bytes = cast(bytes, dtype);
  if (!is_padded(*this)) return seen_through(views, bytes);
  const auto code = zero_code(*this);
  return seen_through(
      views, bytes, code ? like(bytes, *code + shift) : cast(zero_along(0, dtype).value(), dtype));
}

std::optional<Value> Dequantized::zero_along(std::int64_t axis, DType dtype) const {
  const double shift = shift_between(codes, dtype);
  if (const auto code = zero_code(*this)) return literal(codes.graph(), *code + shift, DType::i32);
  const auto found = parameter_along(*this, *zero, axis);
  if (!found) return std::nullopt;
  const Value wide =
      zero_is_some_code(*this) ? cast(as_bytes(*found), DType::i32) : cast(*found, DType::f64);
  return shift == 0 ? wide : wide + like(wide, shift);
}

std::optional<Value> Dequantized::scale_along(std::int64_t axis) const {
  if (!scale) return literal(codes.graph(), 1.0, DType::f32);
  const auto found = parameter_along(*this, *scale, axis);
  return found ? std::optional(cast(*found, DType::f32)) : std::nullopt;
}

std::optional<Dequantized> as_dequantized(Value value) {
  const auto is_cast = [&] {
    return value.op() == Op::cast && is_roomy(value.dtype()) && is_float(value.dtype());
  };
  const auto second_of = [&](Op op) -> std::optional<Value> {
    if (value.op() != op || !is_roomy(value.dtype())) return std::nullopt;
    const std::vector<Value>& operands = value.node->operands;
    value = operands[0];
    return operands[1];
  };
  Dequantized found;
  for (;;) {
    if (const auto shown = shown_by(value)) {
      found.views.insert(found.views.begin(), std::exchange(value, *shown));
    } else if (is_cast() && is_float(value.node->operands[0].dtype())) {
      value = value.node->operands[0];
    } else {
      break;
    }
  }
  found.scale = second_of(Op::mul);
  while (is_cast()) value = value.node->operands[0];
  found.zero = second_of(Op::sub);
  found.codes = value;
  if (!is_byte(origin_dtype(value))) return std::nullopt;
  // Padding must be some code, and the same one everywhere.
  const auto varies = [](std::optional<Value> it) { return it && !is_single(*it); };
  if (is_padded(found) && (!zero_is_some_code(found) || varies(found.zero) || varies(found.scale)))
    return std::nullopt;
  return found;
}

bool is_decoded(Value value) {
  constexpr std::array kSteps{Op::cast,    Op::add,         Op::sub, Op::mul, Op::bit_and,
                              Op::bit_xor, Op::shift_right, Op::min, Op::max};
  const auto is_shared = [](Value it) { return it.op() == Op::broadcast; };
  bool computes = false;
  for (value = base_of(value); std::ranges::count(kSteps, value.op()) > 0;
       value = base_of(value.node->operands[0])) {
    if (!std::ranges::all_of(value.node->operands | std::views::drop(1), is_shared)) return false;
    computes |= value.op() != Op::cast && value.op() != Op::min && value.op() != Op::max;
  }
  return computes && value.op() == Op::input && is_byte(value.dtype());
}

}  // namespace tilestitch::ops
