// Activations, and the kinds of softmax.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

using ops::like;

/// It computes 16-bit floats in f32, and rounds once.
template <Value (*formula)(Call&, Value)>
Operands activation(Call& call) {
  return {ops::cast(formula(call, ops::widen(call[0])), call[0].dtype())};
}

Value where_negative(Value x, Value then, Value otherwise) {
  return ops::where(ops::less(x, like(x, 0.0)), then, otherwise);
}

Value relu(Call& /*call*/, Value x) { return ops::relu(x); }
Value sigmoid(Call& /*call*/, Value x) { return ops::sigmoid(x); }
Value softsign(Call& /*call*/, Value x) { return ops::softsign(x); }
Value hard_swish(Call& /*call*/, Value x) { return x * ops::hard_sigmoid(x, 1.0 / 6, 0.5); }

Value softplus(Call& /*call*/, Value x) {
  constexpr double kLinearFrom = 40;  // Even in f64, the rest is then rounded away.
  return ops::softplus(x, 1, kLinearFrom);
}

Value mish(Call& call, Value x) { return x * ops::unary(Op::tanh, softplus(call, x)); }

Value gelu(Call& call, Value x) {
  return ops::gelu(x, call.choice("approximate", {"none", "tanh"}) == "tanh");
}

Value swish(Call& call, Value x) { return ops::swish(x, call.real("alpha", 1)); }

/// The second input times an activation of the first.
template <Value (*gate)(Call&, Value)>
Value gated(Call& call, Value x) {
  return gate(call, x) * ops::widen(call.builder().with_shape(call[1], x.shape()));
}

Value leaky_relu(Call& call, Value x) { return ops::leaky_relu(x, call.real("alpha", 0.01)); }

Value parametric_relu(Call& call, Value x) {
  const std::vector<Value> both = call.builder().reconciled({x, ops::widen(call[1])});
  return where_negative(both[0], both[0] * both[1], both[0]);
}

Value thresholded_relu(Call& call, Value x) {
  return ops::thresholded_relu(x, call.real("alpha", 1));
}

Value elu(Call& call, Value x) { return ops::elu(x, call.real("alpha", 1)); }

Value selu(Call& call, Value x) {
  return ops::elu(x, call.real("alpha", 1.6732632423543772)) *
         call.real("gamma", 1.0507009873554805);
}

Value celu(Call& call, Value x) {
  const Value alpha = like(x, call.real("alpha", 1));
  return where_negative(x, ops::unary(Op::expm1, x / alpha) * alpha, x);
}

Value hard_sigmoid(Call& call, Value x) {
  return ops::hard_sigmoid(x, call.real("alpha", 0.2), call.real("beta", 0.5));
}

Value shrink(Call& call, Value x) {
  const Value real = is_float(x.dtype()) ? x : ops::cast(x, DType::f64);
  const Value limit = like(real, call.real("lambd", 0.5));
  const Value bias = like(real, call.real("bias", 0));
  return ops::where(ops::less(real, -limit), real + bias,
                    ops::where(ops::less(limit, real), real - bias, like(real, 0.0)));
}

Value hardmax(Value x, std::int64_t axis) {
  const Value first = ops::position_of(Op::max, x, axis, true);
  return ops::cast(ops::equal(ops::iota(x.graph(), x.shape(), axis), first), x.dtype());
}

/// Before opset 13, all axes from the given one on count as one.
template <Value (*function)(Value, std::int64_t)>
Operands along_axis(Call& call) {
  const Value x = call[0];
  const bool flattens = call.version() < 13;
  const std::int64_t axis = call.axis("axis", x.rank(), flattens ? 1 : -1);
  if (!flattens) return {function(x, axis)};
  const Sym row = element_count(take(x.shape(), all_axes(x.rank(), all_axes(axis))));
  const Value rows = ops::reshape(x, concatenated(take(x.shape(), all_axes(axis)), {row}));
  return {ops::reshape(function(rows, axis), x.shape())};
}

}  // namespace

Operators activation_operators() {
  return {
      {"Relu", activation<relu>},
      {"Sigmoid", activation<sigmoid>},
      {"Softsign", activation<softsign>},
      {"Softplus", activation<softplus>},
      {"Mish", activation<mish>},
      {"Gelu", activation<gelu>, "approximate"},
      {"GeGLU", activation<gated<gelu>>, "approximate"},
      {"Swish", activation<swish>, "alpha"},
      {"SwiGLU", activation<gated<swish>>, "alpha"},
      {"LeakyRelu", activation<leaky_relu>, "alpha"},
      {"PRelu", activation<parametric_relu>},
      {"ThresholdedRelu", activation<thresholded_relu>, "alpha"},
      {"Elu", activation<elu>, "alpha"},
      {"Selu", activation<selu>, "alpha gamma"},
      {"Celu", activation<celu>, "alpha"},
      {"HardSigmoid", activation<hard_sigmoid>, "alpha beta"},
      {"HardSwish", activation<hard_swish>},
      {"Shrink", activation<shrink>, "bias lambd"},
      {"Softmax", along_axis<ops::softmax>, "axis"},
      {"LogSoftmax", along_axis<ops::log_softmax>, "axis"},
      {"Hardmax", along_axis<hardmax>, "axis"},
  };
}

}  // namespace tilestitch::onnx
