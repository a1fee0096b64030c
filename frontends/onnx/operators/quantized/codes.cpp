#include "frontends/onnx/operators/quantized/codes.h"

#include <algorithm>
#include <span>

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"

namespace tilestitch::onnx {
namespace {

bool is_one_number(Value parameter) { return element_count(parameter.shape()) == 1; }

using Extremes = std::pair<std::int64_t, std::int64_t>;

template <class Byte>
Extremes extremes_of(const Tensor& data) {
  const std::span all(static_cast<const Byte*>(data.raw_data()), data.numel());
  Byte least = all.front();
  Byte most = all.front();
  for (const Byte it : all) {  // Unlike std::ranges::minmax(), this runs in vectors.
    least = std::min(least, it);
    most = std::max(most, it);
  }
  return {least, most};
}

std::optional<Extremes> range_of_stored_bytes(const Builder& builder, Value x) {
  if (!ops::is_byte(x.dtype()) || x.op() != ir::Op::input || !x.node->has("weight") ||
      !x.node->has("name"))
    return std::nullopt;
  const auto stored = builder.weights().find(x.node->get<std::string>("name"));
  if (stored == builder.weights().end()) return std::nullopt;
  return x.dtype() == DType::u8 ? extremes_of<std::uint8_t>(stored->second)
                                : extremes_of<std::int8_t>(stored->second);
}

/// The number in every element, if the file tells that there is one.
std::optional<Number> uniform_number(Builder& builder, Value x) {
  const Value base = base_of(x);
  if (const auto numbers = builder.known_numbers(base)) {
    const bool is_uniform =
        !numbers->empty() && std::ranges::count(*numbers, numbers->front()) == std::ssize(*numbers);
    return is_uniform ? std::optional(numbers->front()) : std::nullopt;
  }
  const auto range = range_of_stored_bytes(builder, base);
  return range && range->first == range->second ? std::optional<Number>(range->first)
                                                : std::nullopt;
}

/// The same codes. Passes are told if they are weights that keep to 7 bits.
Value noting_if_small(Builder& builder, Value codes) {
  const auto range =
      codes.rank() < 2 ? std::nullopt : range_of_stored_bytes(builder, base_of(codes));
  const auto [least, most] = ops::range_of_small_codes(codes.dtype());
  return range && least <= range->first && range->second <= most ? ops::as_small_codes(codes)
                                                                 : codes;
}

/// As a literal if it can be one, for then a product needs less work to apply it. None if it is 0.
std::optional<Value> zero_as(Builder& builder, Value zero, DType dtype) {
  const auto number = uniform_number(builder, zero);
  if (!number) return ops::cast(zero, dtype);
  if (as_double(*number) == 0) return std::nullopt;
  return ops::literal(builder.graph(), as_double(*number), dtype);
}

/// The least or the greatest of all elements and 0. Rows come first, so that the kernel that
/// computes them can do that part.
Value extreme_or_zero(ir::Op op, Value x) {
  const Value zero = ops::like(x, 0.0);
  if (element_count(x.shape()) == 0) return zero;
  if (x.rank() == 2 || x.rank() == 3) x = ops::reduce(op, x, {-1}, false);
  return ops::elementwise(op, {ops::reduce(op, x, all_axes(x.rank()), false), zero});
}

}  // namespace

const ElementType& type_of_codes(Call& call, int input, int bits) {
  const DType dtype = call.codes(input).dtype();
  const ElementType* narrow = call.operand(input).narrow;
  const ElementType& type = narrow != nullptr ? *narrow : element_type_of(dtype);
  if (!is_integer(dtype) || type.bits > bits)
    fail("its input {} must have integers of at most {} bits, not {}", input, bits, type.name);
  return type;
}

Value bytes_in(Call& call, int input) {
  type_of_codes(call, input, 8);
  return call[input];
}

Value scale_in(Call& call, int input) { return ops::cast(float_input(call, input), DType::f32); }

Value zero_in(Call& call, int input, const ElementType& type) {
  if (!call.has(input)) return ops::literal(call.graph(), 0.0, type.held_as.value());
  if (const ElementType& given = type_of_codes(call, input, 32); &given != &type)
    fail("a zero point of {} does not suit codes of {}", given.name, type.name);
  return call.codes(input);
}

Value for_whole_tensor(Value parameter) {
  if (!is_one_number(parameter))
    fail("it takes one scale and one zero point here, not {}", parameter.type());
  return ops::reshape(parameter, {});
}

Value along_axis_of(Builder& builder, Value x, std::int64_t axis, Value parameter) {
  if (is_one_number(parameter)) return for_whole_tensor(parameter);
  expect_rank(parameter, 1, 1);
  Shape shape(x.rank() - axis_among(axis, x.rank()), 1);
  shape[0] = x.size(axis);
  return ops::reshape(builder.with_size(parameter, 0, shape[0]), shape);
}

Value centered(Builder& builder, Value codes, Value zero, DType dtype) {
  const auto offset = zero_as(builder, zero, dtype);
  const Value floats = ops::cast(noting_if_small(builder, codes), dtype);
  return offset ? floats - *offset : floats;
}

Value nearest_codes(Builder& builder, Value steps, Value zero, const ElementType& type) {
  const auto count = static_cast<double>(std::int64_t{1} << type.bits);
  const double least = type.is_signed ? -count / 2 : 0;
  Value codes = ops::unary(ir::Op::round, ops::widen(steps));
  if (const auto offset = zero_as(builder, zero, codes.dtype())) codes = codes + *offset;
  codes = ops::clamp(codes, ops::like(codes, least), ops::like(codes, least + count - 1));
  // Vectors convert floats only to i32, and passes know codes by their having been bytes.
  codes = ops::cast(codes, DType::i32);
  if (type.bits < 8 && type.is_signed) codes = ops::cast(codes, DType::i8);
  return ops::cast(codes, type.held_as.value());
}

Value dequantized_input(Call& call, int first) {
  const Value codes = bytes_in(call, first);
  const Value zero = zero_in(call, first + 2, element_type_of(codes.dtype()));
  return centered(call.builder(), codes, for_whole_tensor(zero)) *
         for_whole_tensor(scale_in(call, first + 1));
}

Value quantized_result(Call& call, Value x, int first, DType dtype) {
  const ElementType& type = element_type_of(dtype);
  return nearest_codes(call.builder(), x / for_whole_tensor(scale_in(call, first)),
                       for_whole_tensor(zero_in(call, first + 1, type)), type);
}

Value with_channels_first(const Call& call, Value image) {
  expect_rank(image, 3);
  Axes order = all_axes(image.rank() - 1);
  order.insert(order.begin() + 1, image.rank() - 1);
  return call.flag("channels_last") ? ops::permute(image, order) : image;
}

Value with_channels_as_given(const Call& call, Value image) {
  Axes order = all_axes(image.rank(), {1});
  order.push_back(1);
  return call.flag("channels_last") ? ops::permute(image, order) : image;
}

DynamicCodes quantized_by_range(Builder& builder, Value x) {
  if (x.dtype() != DType::f32) fail("it quantises f32, not {}", x.type());
  const ElementType& type = element_type_of(DType::u8);
  const Value none = ops::like(x, 0.0);
  const Value low = extreme_or_zero(ir::Op::min, x);
  const Value range = extreme_or_zero(ir::Op::max, x) - low;
  const Value scale =
      ops::where(ops::equal(range, none), ops::like(x, 1.0), range / ops::like(x, 255.0));
  const Value zero = nearest_codes(builder, -low / scale, none, type);
  return {nearest_codes(builder, x / scale, zero, type), scale, zero};
}

Blocks::Blocks(Builder& builder, Shape shape, std::int64_t axis, std::int64_t length)
    : builder_(builder), shape_(std::move(shape)), axis_(axis), length_(length) {
  if (length < 1 || length > limits::kElements.most) fail("a block cannot have {} codes", length);
  count_ = ceil_div(shape_.at(axis), length);
  are_whole_ = count_ * length == shape_[axis];
}

Value Blocks::cut(Value x) const {
  if (!are_whole_) return x;
  Shape shape = shape_;
  shape[axis_] = length_;
  shape.insert(shape.begin() + axis_, count_);
  return ops::reshape(x, shape);
}

Value Blocks::joined(Value x) const { return ops::reshape(x, shape_); }

Value Blocks::spread(Value parameter) const {
  if (parameter.rank() == 0) return parameter;
  Shape shape = shape_;
  shape[axis_] = count_;
  parameter = builder_.with_shape(parameter, shape);
  Shape apart = shape;
  apart.insert(apart.begin() + axis_ + 1, 1);
  parameter = ops::reshape(parameter, apart);
  if (are_whole_) return parameter;
  apart[axis_ + 1] = length_;
  shape[axis_] = count_ * length_;
  return ops::slice(ops::reshape(ops::expand(parameter, apart), shape), axis_, 0, shape_[axis_]);
}

Value Blocks::dequantized(Value codes, Value scale, Value zero) const {
  return joined(centered(builder_, cut(codes), spread(zero)) * spread(scale));
}

}  // namespace tilestitch::onnx
