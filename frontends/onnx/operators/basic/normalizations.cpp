// Normalisations.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

/// x, with as many channels as the vector that goes with them.
Value with_channels_of(Call& call, Value vector) {
  expect_rank(call[0], 2);
  expect_rank(vector, 1, 1);
  return call.builder().with_size(call[0], 1, vector.size(0));
}

Axes axes_from(const Call& call, Value x) {
  return all_axes(x.rank(), all_axes(call.axis("axis", x.rank(), -1)));
}

/// The weight and the bias may broadcast.
Value scaled_and_shifted(Call& call, Value normalized) {
  Value result =
      broadcast_and_apply(call, Op::mul, {normalized, ops::cast(call[1], normalized.dtype())});
  if (call.has(2))
    result = broadcast_and_apply(call, Op::add, {result, ops::cast(call[2], result.dtype())});
  return ops::cast(result, call[1].dtype());
}

Operands layer_normalization(Call& call) {
  const Value x = ops::widen(call[0]);
  const auto [output, mean, inverse_deviation] = ops::layer_norm(
      x, std::ssize(axes_from(call, x)), {}, {}, call.real("epsilon", kDefaultEpsilon));
  const DType stashed = call.dtype("stash_type", DType::f32);
  return {scaled_and_shifted(call, output), ops::cast(mean, stashed),
          ops::cast(inverse_deviation, stashed)};
}

Operands rms_normalization(Call& call) {
  const Value x = ops::widen(call[0]);
  const Value scale = ops::rsqrt(ops::mean(x * x, axes_from(call, x), true) +
                                 call.real("epsilon", kDefaultEpsilon));
  return {scaled_and_shifted(call, x * scale),
          ops::cast(scale, call.dtype("stash_type", DType::f32))};
}

Operands batch_normalization(Call& call) {
  if (!call.flag("spatial", true)) fail("statistics for each place are not supported");
  const Value x = with_channels_of(call, call[1]);
  const auto normalized = [&](Value mean, Value variance) {
    return ops::batch_norm(x, mean, variance, call[1], call[2],
                           call.real("epsilon", kDefaultEpsilon))
        .output;
  };
  if (!call.flag("training_mode")) return {normalized(call[3], call[4])};
  const Axes over = all_axes(x.rank(), {1});
  const Value mean = ops::mean(ops::widen(x), over, false);
  const Value variance = ops::variance(ops::widen(x), over, 0, false);
  const double momentum = call.real("momentum", 0.9);
  const auto running = [&](Value old, Value current) {
    return ops::cast(ops::widen(old) * momentum + current * (1 - momentum), old.dtype());
  };
  return {normalized(mean, variance), running(call[3], mean), running(call[4], variance)};
}

Operands instance_normalization(Call& call) {
  const Value x = with_channels_of(call, call[1]);
  return {ops::group_norm(x, call.builder().constant(x.size(1)), call[1], call[2],
                          call.real("epsilon", kDefaultEpsilon))
              .output};
}

Operands group_normalization(Call& call) {
  const std::int64_t groups = call.integer("num_groups");
  const bool has_one_for_each_group = call.version() < 21;
  const Value x = has_one_for_each_group ? call[0] : with_channels_of(call, call[1]);
  const auto for_channels = [&](Value it) {
    if (!has_one_for_each_group) return it;
    const Shape each{groups, floor_div(x.size(1), std::max<std::int64_t>(groups, 1))};
    return call.builder().reshape(ops::expand(ops::reshape(it, {groups, 1}), each), {x.size(1)});
  };
  return {ops::group_norm(x, groups, for_channels(call[1]), for_channels(call[2]),
                          call.real("epsilon", kDefaultEpsilon))
              .output};
}

Operands mean_variance_normalization(Call& call) {
  const Value x = ops::widen(call[0]);
  const Axes axes = axes_among(call.integers("axes", Axes{0, 2, 3}), x.rank());
  const Value deviation = ops::unary(Op::sqrt, ops::variance(x, axes, 0, true));
  return {ops::cast((x - ops::mean(x, axes, true)) / (deviation + call.real("epsilon", 1e-9)),
                    call[0].dtype())};
}

Operands lp_normalization(Call& call) {
  const Value x = ops::widen(call[0]);
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  const Value total = ops::reduce(Op::add, p == 1 ? ops::unary(Op::abs, x) : x * x,
                                  {call.axis("axis", x.rank(), -1)}, true);
  const Value norm = p == 1 ? total : ops::unary(Op::sqrt, total);
  const Value zero = ops::like(x, 0.0);
  return {ops::cast(ops::where(ops::equal(norm, zero), zero, x / norm), call[0].dtype())};
}

}  // namespace

Operators normalization_operators() {
  return {
      {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
      {"RMSNormalization", rms_normalization, "axis epsilon stash_type"},
      {"SimplifiedLayerNormalization", rms_normalization, "axis epsilon stash_type"},
      {"BatchNormalization", batch_normalization, "epsilon momentum spatial training_mode"},
      {"InstanceNormalization", instance_normalization, "epsilon"},
      {"GroupNormalization", group_normalization, "epsilon num_groups stash_type"},
      {"MeanVarianceNormalization", mean_variance_normalization, "axes epsilon"},
      {"LpNormalization", lp_normalization, "axis p"},
  };
}

}  // namespace tilestitch::onnx
