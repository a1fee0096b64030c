#include "compiler/ops/neural.h"

#include <cmath>
#include <numbers>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"

namespace tilestitch::ops {
namespace {

/// Applies `formula` at full precision.
template <class Formula>
Value precisely(Value x, const Formula& formula) {
  x = to_float(x);
  return cast(formula(widen(x)), x.dtype());
}

Axes last_axes(std::string_view op, Value x, std::int64_t count) {
  if (count > x.rank() || !is_float(x.dtype())) {
    fail("{}({}): it needs a float tensor of at least {} axes", op, x.type(), count);
  }
  return all_axes(x.rank(), all_axes(x.rank() - count));
}

Value parameter(std::string_view op, Value x, const Axes& axes, Value given) {
  if (const Shape shape = take(x.shape(), axes); given.shape() != shape) {
    fail("{}({}): the weight and the bias must have the shape {}, but one is {}", op, x.type(),
         shape, given.type());
  }
  return cast(given, math_type(x.dtype()));
}

/// The shape in which a vector broadcasts along the channels of x.
Shape along_channels(std::string_view op, Value x) {
  if (x.rank() < 2 || !is_float(x.dtype())) {
    fail("{}({}): it needs a float tensor of at least 2 axes", op, x.type());
  }
  return concatenated({x.size(1)}, Shape(x.rank() - 2, 1));
}

}  // namespace

Value relu(Value x) { return elementwise(Op::max, {like(x, 0.0), x}); }

Value sigmoid(Value x) {
  return precisely(x, [](Value v) { return like(v, 1.0) / (unary(Op::exp, -v) + 1.0); });
}

Value silu(Value x) {
  return precisely(x, [](Value v) { return v / (unary(Op::exp, -v) + 1.0); });
}

Value swish(Value x, double alpha) {
  return alpha == 1 ? silu(x) : precisely(x, [&](Value v) { return v * sigmoid(v * alpha); });
}

Value leaky_relu(Value x, double slope) { return where(less(x, like(x, 0.0)), x * slope, x); }

Value thresholded_relu(Value x, double threshold) {
  return where(less(like(x, threshold), x), x, like(x, 0.0));
}

Value elu(Value x, double alpha) {
  return precisely(
      x, [&](Value v) { return where(less(v, like(v, 0.0)), unary(Op::expm1, v) * alpha, v); });
}

Value softsign(Value x) {
  return precisely(x, [](Value v) { return v / (unary(Op::abs, v) + 1.0); });
}

Value hard_sigmoid(Value x, double slope, double offset) {
  return precisely(x,
                   [&](Value v) { return clamp(v * slope + offset, like(v, 0.0), like(v, 1.0)); });
}

Value gelu(Value x, bool tanh_approximation) {
  return precisely(x, [&](Value v) {
    const Value half = v * 0.5;
    if (!tanh_approximation) return half * (unary(Op::erf, v * (1 / std::numbers::sqrt2)) + 1.0);
    const Value inner = (v * v * v * 0.044715 + v) * std::sqrt(2 / std::numbers::pi);
    return half * (unary(Op::tanh, inner) + 1.0);
  });
}

Value softplus(Value x, double beta, double threshold) {
  return precisely(x, [&](Value v) {
    const Value scaled = v * beta;
    const Value linear = less(like(v, threshold), scaled);
    return where(linear, v, with_number(Op::div, unary(Op::log1p, unary(Op::exp, scaled)), beta));
  });
}

Value softmax(Value x, std::int64_t axis) {
  return precisely(x, [&](Value v) {
    // A scalar is a row of one, and has no axis to name.
    const Value rows = v.rank() == 0 ? reshape(v, {1}) : v;
    const Sym along = checked_axis("softmax", rows, axis);
    return reshape(v.graph().add(Op::softmax, {rows}, {{"axis", along}}), v.shape());
  });
}

Value log_softmax(Value x, std::int64_t axis) {
  return precisely(x, [&](Value v) {
    checked_axis("log_softmax", v, axis);
    const Value shifted = below_peak(v, axis);
    return shifted - unary(Op::log, reduce(Op::add, unary(Op::exp, shifted), {axis}, true));
  });
}

Normalized layer_norm(Value x, std::int64_t axes, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon) {
  const Axes over = last_axes("layer_norm", x, axes);
  const Value wide = widen(x);
  const Value center = mean(wide, over, true);
  const Value deviation = wide - center;
  const Value scale = rsqrt(mean(deviation * deviation, over, true) + epsilon);
  Value output = deviation * scale;
  if (weight) output = output * parameter("layer_norm", x, over, *weight);
  if (bias) output = output + parameter("layer_norm", x, over, *bias);
  return {cast(output, x.dtype()), center, scale};
}

Value rms_norm(Value x, std::optional<Value> weight, double epsilon) {
  const Axes over = last_axes("rms_norm", x, 1);
  return precisely(x, [&](Value v) {
    const Value output = v * rsqrt(mean(v * v, over, true) + epsilon);
    return weight ? output * parameter("rms_norm", x, over, *weight) : output;
  });
}

Normalized batch_norm(Value x, Value mean, Value variance, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon) {
  const Shape column = along_channels("batch_norm", x);
  const auto checked = [&](Value it) { return parameter("batch_norm", x, {1}, it); };
  const Value center = checked(mean);
  const Value scale = rsqrt(checked(variance) + epsilon);
  // A factor and an offset for each channel, which rounds as PyTorch's kernel does.
  const Value factor = weight ? scale * checked(*weight) : scale;
  const Value offset = bias ? checked(*bias) - center * factor : -center * factor;
  const Value output = widen(x) * reshape(factor, column) + reshape(offset, column);
  return {cast(output, x.dtype()), center, scale};
}

Normalized group_norm(Value x, std::int64_t groups, std::optional<Value> weight,
                      std::optional<Value> bias, double epsilon) {
  const Shape column = along_channels("group_norm", x);
  if (groups < 1 || provably_at_most(1, mod(x.size(1), groups))) {
    fail("group_norm({}): the channels do not fit {} group(s)", x.type(), groups);
  }
  const auto checked = [&](Value it) { return parameter("group_norm", x, {1}, it); };
  const Sym members = floor_div(x.size(1), groups);
  const Sym plane = element_count(take(x.shape(), all_axes(x.rank(), {0, 1})));
  const Value wide = widen(x);
  const Value grouped = reshape(wide, {x.size(0), groups, members, plane});
  const Value scale = rsqrt(variance(grouped, {2, 3}, 0, true) + epsilon);
  const Value center = mean(grouped, {2, 3}, true);
  Value output;
  if (weight) {  // A factor and an offset for each channel, which rounds as PyTorch's kernel does.
    const Value factor = scale * reshape(checked(*weight), {groups, members, 1});
    Value offset = -center * factor;
    if (bias) offset = offset + reshape(checked(*bias), {groups, members, 1});
    const Shape each = concatenated({x.size(0)}, column);
    output = wide * reshape(factor, each) + reshape(offset, each);
  } else {
    output = reshape((grouped - center) * scale, x.shape());
    if (bias) output = output + reshape(checked(*bias), column);
  }
  const Shape statistics{x.size(0), groups};
  return {cast(output, x.dtype()), reshape(center, statistics), reshape(scale, statistics)};
}

}  // namespace tilestitch::ops
