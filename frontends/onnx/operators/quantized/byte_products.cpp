// Products and convolutions of bytes. They are spelled in floats, which every device multiplies
// fast, and compiler/passes/integer_products.cpp gives them to an engine for integers.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/basic/sliding.h"
#include "frontends/onnx/operators/quantized/codes.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// The narrowest in which so many products of differences of bytes have an exact sum.
DType exact_for(const Sym& terms) {
  constexpr std::int64_t kMostInF32 = (1 << 24) / (255 * 255);
  return provably_at_most(terms, kMostInF32) ? DType::f32 : DType::f64;
}

/// The bytes of an input, which a product sums along one axis.
class ByteFactor {
 public:
  ByteFactor(Call& call, int input, std::int64_t depth_axis, bool is_transposed = false)
      : call_(call), codes_(bytes_in(call, input)), depth_axis_(depth_axis) {
    if (is_transposed) codes_ = ops::transpose(codes_, 0, 1);
  }

  Value less_zero(int input, DType dtype = DType::f32) const {
    const Value zero = zero_in(call_, input, element_type_of(codes_.dtype()));
    return centered(call_.builder(), codes_, fitted(zero), dtype);
  }
  Value scale(int input) const { return fitted(scale_in(call_, input)); }

 private:
  /// There may be one for each row of a left factor, or each column of a right one.
  Value fitted(Value parameter) const {
    if (element_count(parameter.shape()) == 1 || codes_.rank() < 2)
      return for_whole_tensor(parameter);
    Builder& builder = call_.builder();
    if (parameter.rank() == 1)
      return along_axis_of(builder, codes_, depth_axis_ == -1 ? -2 : -1, parameter);
    expect_rank(parameter, 2, codes_.rank());
    for (std::int64_t axis = -parameter.rank(); axis < 0; ++axis) {
      if (parameter.size(axis) != 1)
        parameter = builder.with_size(parameter, axis, axis == depth_axis_ ? 1 : codes_.size(axis));
    }
    return parameter;
  }

  Call& call_;
  Value codes_;
  std::int64_t depth_axis_;
};

Value scaled_product(Call& call, Value a, Value b, Value scale) {
  // A product with a vector has lost an axis that such a scale counts on.
  if (scale.rank() >= 2) expect_rank(a, 2), expect_rank(b, 2);
  return broadcast_and_apply(call, Op::mul, {matrix_product(call.builder(), a, b), scale});
}

Value both_scales(Call& call, Value a, Value b) {
  return broadcast_and_apply(call, Op::mul, {a, b});
}

Value with_float_bias(Call& call, Value x, int input) {
  if (!call.has(input)) return x;
  return x + along_axis_of(call.builder(), x, -1, scale_in(call, input));
}

Value integer_bias(Call& call, int input) {
  if (call[input].dtype() != DType::i32) fail("its bias must be i32, not {}", call[input].type());
  return ops::cast(call[input], DType::f32);
}

/// Rounds to the type of the zero point in that input.
Value as_result_codes(Call& call, Value steps, int input) {
  const Value zero = for_whole_tensor(bytes_in(call, input));
  return nearest_codes(call.builder(), steps, zero, element_type_of(zero.dtype()));
}

Operands matmul_integer(Call& call) {
  expect_rank(call[0], 1);
  const DType dtype = exact_for(call[0].size(-1));
  return {ops::cast(matrix_product(call.builder(), ByteFactor(call, 0, -1).less_zero(2, dtype),
                                   ByteFactor(call, 1, -2).less_zero(3, dtype)),
                    DType::i32)};
}

Operands qlinear_matmul(Call& call) {
  const ByteFactor a(call, 0, -1);
  const ByteFactor b(call, 3, -2);
  const Value scale =
      both_scales(call, a.scale(1), b.scale(4)) / for_whole_tensor(scale_in(call, 6));
  return {as_result_codes(call, scaled_product(call, a.less_zero(2), b.less_zero(5), scale), 7)};
}

Operands matmul_integer_to_float(Call& call) {
  const ByteFactor a(call, 0, -1);
  const ByteFactor b(call, 1, -2);
  const Value product = scaled_product(call, a.less_zero(4), b.less_zero(5),
                                       both_scales(call, a.scale(2), b.scale(3)));
  return {ops::cast(with_float_bias(call, product, 6), call[2].dtype())};
}

Operands dynamic_quantize_matmul(Call& call) {
  const auto [codes, scale, zero] = quantized_by_range(call.builder(), call[0]);
  const ByteFactor b(call, 1, -2);
  const Value product = scaled_product(call, centered(call.builder(), codes, zero), b.less_zero(3),
                                       scale * b.scale(2));
  return {with_float_bias(call, product, 4)};
}

Operands quantized_gemm(Call& call) {
  for (const int input : {0, 3}) expect_rank(call[input], 2, 2);
  const ByteFactor a(call, 0, -1, call.flag("transA"));
  const ByteFactor b(call, 3, -2, call.flag("transB"));
  Value sums = matrix_product(call.builder(), a.less_zero(2), b.less_zero(5));
  if (call.has(6)) sums = broadcast_and_apply(call, Op::add, {sums, integer_bias(call, 6)});
  const Value scale = for_whole_tensor(a.scale(1)) * call.real("alpha", 1) * b.scale(4);
  if (!call.has(8)) return {sums * scale};
  return {as_result_codes(call, sums * (scale / for_whole_tensor(scale_in(call, 7))), 8)};
}

/// The arguments after x are the numbers of inputs.
Value convolution_of_bytes(Call& call, Value x, int x_zero, int filters, int filters_zero,
                           DType dtype) {
  Builder& builder = call.builder();
  const Value weight = bytes_in(call, filters);
  const auto zero_of = [&](Value codes, int input) {
    return zero_in(call, input, element_type_of(codes.dtype()));
  };
  const ops::Sliding sliding = sliding_over(call, x, spatial_shape(weight));
  const std::int64_t groups = groups_of(call);
  x = builder.with_size(x, 1, weight.size(1) * groups);
  const Value zeros = along_axis_of(builder, weight, 0, zero_of(weight, filters_zero));
  return ops::convolution(centered(builder, x, for_whole_tensor(zero_of(x, x_zero)), dtype),
                          centered(builder, weight, zeros, dtype), std::nullopt, sliding, groups);
}

Operands convolution_integer(Call& call) {
  const Value weight = call[1];
  const Sym window = element_count(spatial_shape(weight));
  const DType dtype = exact_for(window * weight.size(1));
  return {ops::cast(convolution_of_bytes(call, bytes_in(call, 0), 2, 1, 3, dtype), DType::i32)};
}

Operands qlinear_convolution(Call& call) {
  Builder& builder = call.builder();
  Value sums =
      convolution_of_bytes(call, with_channels_first(call, bytes_in(call, 0)), 2, 3, 5, DType::f32);
  if (call.has(8)) sums = sums + along_axis_of(builder, sums, 1, integer_bias(call, 8));
  const Value scale = for_whole_tensor(scale_in(call, 1)) *
                      along_axis_of(builder, sums, 1, scale_in(call, 4)) /
                      for_whole_tensor(scale_in(call, 6));
  return {with_channels_as_given(call, as_result_codes(call, sums * scale, 7))};
}

}  // namespace

Operators byte_product_operators() {
  return {
      {"MatMulInteger", matmul_integer},
      {"QLinearMatMul", qlinear_matmul},
      {"ConvInteger", convolution_integer, "auto_pad dilations kernel_shape pads strides group"},
      {"QLinearConv", qlinear_convolution, "auto_pad dilations kernel_shape pads strides group"},
      {"com.microsoft.QLinearConv", qlinear_convolution,
       "auto_pad dilations kernel_shape pads strides group channels_last"},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.QGemm", quantized_gemm, "alpha transA transB"},
  };
}

}  // namespace tilestitch::onnx
