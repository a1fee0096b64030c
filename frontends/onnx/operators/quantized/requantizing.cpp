// ONNX Runtime's operators that dequantise their inputs, compute in floats, and quantise again.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/basic/sliding.h"
#include "frontends/onnx/operators/quantized/codes.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

template <Value (*formula)(Call&, Value)>
Operands of_one_input(Call& call) {
  return {quantized_result(call, formula(call, dequantized_input(call, 0)), 3, call[0].dtype())};
}

template <Op op>
Operands of_two_inputs(Call& call) {
  const Value result =
      broadcast_and_apply(call, op, {dequantized_input(call, 0), dequantized_input(call, 3)});
  return {quantized_result(call, result, 6, call[0].dtype())};
}

Value qlinear_sigmoid(Call& /*call*/, Value x) { return ops::sigmoid(x); }

Value qlinear_leaky_relu(Call& call, Value x) {
  return ops::leaky_relu(x, call.real("alpha", 0.01));
}

Value qlinear_softmax(Call& call, Value x) {
  constexpr std::int64_t kFirstAlongOneAxis = 13;
  const std::int64_t axis = call.axis("axis", x.rank(), -1);
  if (call.integer("opset") >= kFirstAlongOneAxis) return ops::softmax(x, axis);
  Shape rows = take(x.shape(), all_axes(axis));
  rows.push_back(element_count({x.shape().begin() + axis, x.shape().end()}));
  return ops::reshape(ops::softmax(ops::reshape(x, rows), axis), x.shape());
}

Value qlinear_average_pool(Call& call, Value x) {
  x = with_channels_first(call, x);
  const Shape window = to_shape(call.integers("kernel_shape"));
  return with_channels_as_given(call,
                                ops::average_pool(x, window, sliding_over(call, x, window),
                                                  call.flag("count_include_pad"), std::nullopt));
}

Value qlinear_global_average_pool(Call& call, Value x) {
  x = with_channels_first(call, x);
  return with_channels_as_given(call, ops::mean(x, all_axes(x.rank(), {0, 1}), true));
}

Operands qlinear_where(Call& call) {
  const Value result = broadcast_and_apply(
      call, Op::select, {call[0], dequantized_input(call, 1), dequantized_input(call, 4)});
  return {quantized_result(call, result, 7, call[1].dtype())};
}

/// Each part is rescaled by itself, so that the kernel that computes it can do that.
Operands qlinear_concat(Call& call) {
  const DType dtype = bytes_in(call, 2).dtype();
  std::vector<Value> parts;
  for (int first = 2; first < call.input_count(); first += 3)
    parts.push_back(quantized_result(call, dequantized_input(call, first), 0, dtype));
  return {concatenation(call.builder(), parts, call.axis("axis", call[2].rank()))};
}

}  // namespace

Operators requantizing_operators() {
  return {
      {"com.microsoft.QLinearAdd", of_two_inputs<Op::add>},
      {"com.microsoft.QLinearMul", of_two_inputs<Op::mul>},
      {"com.microsoft.QLinearSigmoid", of_one_input<qlinear_sigmoid>},
      {"com.microsoft.QLinearLeakyRelu", of_one_input<qlinear_leaky_relu>, "alpha"},
      {"com.microsoft.QLinearSoftmax", of_one_input<qlinear_softmax>, "axis opset"},
      {"com.microsoft.QLinearAveragePool", of_one_input<qlinear_average_pool>,
       "auto_pad kernel_shape pads strides ceil_mode count_include_pad channels_last"},
      {"com.microsoft.QLinearGlobalAveragePool", of_one_input<qlinear_global_average_pool>,
       "channels_last"},
      {"com.microsoft.QLinearWhere", qlinear_where},
      {"com.microsoft.QLinearConcat", qlinear_concat, "axis"},
  };
}

}  // namespace tilestitch::onnx
