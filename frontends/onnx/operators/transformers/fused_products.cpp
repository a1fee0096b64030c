// Products that choose among experts, or that come with transposes and activations.
#include <algorithm>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

/// Spelled as ops::grouped_matmul() is, so that a pass has each row read its matrix where it lies.
Operands grouped_matmul(Call& call) {
  Builder& builder = call.builder();
  expect_rank(call[0], 2, 2);
  expect_rank(call[1], 3, 3);
  expect_rank(call[2], 2, 2);
  const Value matrices = call.flag("transB") ? call[1] : ops::transpose(call[1], 1, 2);
  const Sym& depth = matrices.size(2);
  const Shape choices = call[2].shape();
  const Sym count = element_count(choices);
  const Value x = builder.with_shape(call[0], {choices[0], depth});
  const Value rows =
      ops::expand(ops::reshape(x, {choices[0], 1, depth}), concatenated(choices, {depth}));
  const Value product = ops::matmul(ops::index(matrices, {ops::reshape(call[2], {count})}, false),
                                    ops::reshape(rows, {count, depth, 1}));
  const Value result = ops::reshape(product, concatenated(choices, {matrices.size(1)}));
  return {call.has(3) ? with_bias(builder, result, rows_at(call[3], call[2])) : result};
}

Operands fused_matmul(Call& call) {
  const auto factor = [&](int input, const char* transposes, const char* transposes_batch) {
    const Value x = ops::widen(call[input]);
    if (x.rank() < 2) return x;
    Axes axes = all_axes(x.rank());
    if (call.flag(transposes_batch)) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    if (call.flag(transposes)) std::swap(axes.end()[-2], axes.back());
    return ops::permute(x, axes);
  };
  const Value product = matrix_product(call.builder(), factor(0, "transA", "transBatchA"),
                                       factor(1, "transB", "transBatchB"));
  const double alpha = call.real("alpha", 1);
  return {ops::cast(alpha == 1 ? product : product * alpha, call[0].dtype())};
}

Operands gemm_fast_gelu(Call& call) {
  const Value product = matrix_product(call.builder(), call[0], call[1]);
  return {ops::gelu(with_bias(call.builder(), product, call.optional(2)), true)};
}

/// Applies the operator that the attribute "activation" names, with these attributes of its own.
Value activated(Call& call, Value x, Attributes parameters) {
  NodeDef node;
  node.type = call.choice(
      "activation", {"Identity", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  node.attributes = std::move(parameters);
  return result_of(node.type, Call(node, {x}, call.scope()));
}

Operands fused_gemm(Call& call) {
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (call.has("activation_" + name)) parameters[name] = call.attribute("activation_" + name);
  }
  const Value product =
      result_of("Gemm", Call(call.node(), {call[0], call[1], call.operand(2)}, call.scope()));
  return {activated(call, product, parameters)};
}

Operands fused_convolution(Call& call) {
  const Value sum = with_bias(
      call.builder(),
      result_of("Conv", Call(call.node(), {call[0], call[1], call.operand(2)}, call.scope())),
      call.optional(3));
  const std::vector<double> numbers = call.has("activation_params")
                                          ? call.attribute("activation_params").reals
                                          : std::vector<double>{};
  if (call.has("activation") &&
      call.attribute("activation").texts == std::vector<std::string>{"Clip"})
    return {ops::clamp(sum, ops::like(sum, numbers.at(0)), ops::like(sum, numbers.at(1)))};
  Attributes parameters;
  if (!numbers.empty()) parameters["alpha"].reals = {numbers[0]};
  if (numbers.size() > 1) parameters["beta"].reals = {numbers[1]};
  return {activated(call, sum, parameters)};
}

Operands channels_last_convolution(Call& call) {
  const auto channels_first = [](Value x) {
    expect_rank(x, 4, 4);
    return ops::permute(x, {0, 3, 1, 2});
  };
  const Operands inputs{channels_first(call[0]), channels_first(call[1]), call.operand(2)};
  return {ops::permute(result_of("Conv", Call(call.node(), inputs, call.scope())), {0, 2, 3, 1})};
}

}  // namespace

Operators fused_product_operators() {
  return {
      {"GroupedMatMul", grouped_matmul, "transB"},
      {"com.microsoft.FusedMatMul", fused_matmul, "alpha transA transB transBatchA transBatchB"},
      {"com.microsoft.TransposeMatMul", fused_matmul, "alpha transA transB"},
      {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
      {"com.microsoft.FusedGemm", fused_gemm,
       "alpha beta transA transB activation activation_alpha activation_beta activation_gamma"},
      {"com.microsoft.FusedConv", fused_convolution,
       "auto_pad dilations kernel_shape pads strides group activation activation_params"},
      {"com.microsoft.NhwcConv", channels_last_convolution,
       "auto_pad dilations kernel_shape pads strides group"},
  };
}

}  // namespace tilestitch::onnx
