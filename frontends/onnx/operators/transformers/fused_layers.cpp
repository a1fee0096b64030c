// The normalisations and activations that ONNX Runtime's optimiser fuses with what precedes them.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

constexpr double kBertEpsilon = 1e-12;

/// In the type that x is computed in. The bias joins x first, as it may be a product's epilogue.
Value with_residual(Builder& builder, Value x, std::optional<Value> bias, Value skip) {
  return with_bias(builder, with_bias(builder, ops::widen(x), bias), skip);
}

/// x, with a last axis as long as the vector.
Value as_wide_as(Builder& builder, Value x, Value vector) {
  expect_rank(x, 1);
  expect_rank(vector, 1, 1);
  return builder.with_size(x, -1, vector.size(0));
}

Operands skip_layer_normalization(Call& call) {
  const Value sum = with_residual(call.builder(), as_wide_as(call.builder(), call[0], call[2]),
                                  call.optional(4), call[1]);
  const auto [output, mean, inverse_deviation] =
      ops::layer_norm(sum, 1, call[2], call.optional(3), call.real("epsilon", kBertEpsilon));
  const DType dtype = call[0].dtype();
  return {ops::cast(output, dtype), mean, inverse_deviation, ops::cast(sum, dtype)};
}

Operands skip_rms_normalization(Call& call) {
  const Value sum = with_residual(call.builder(), as_wide_as(call.builder(), call[0], call[2]),
                                  call.optional(3), call[1]);
  const Value scale =
      ops::rsqrt(ops::mean(sum * sum, {-1}, true) + call.real("epsilon", kBertEpsilon));
  const DType dtype = call[0].dtype();
  return {ops::cast(sum * scale * ops::cast(call[2], sum.dtype()), dtype),
          ops::expand(ops::like(scale, 0.0), scale.shape()), scale, ops::cast(sum, dtype)};
}

/// Inputs 2 to 6 are the tables of words, positions and segments, a weight and a bias. `decode`
/// makes floats of what comes from one of those.
template <class Decode>
Operands embedded(Call& call, std::optional<Value> positions, const Decode& decode) {
  Builder& builder = call.builder();
  const Value ids = call[0];
  expect_rank(ids, 2, 2);
  const auto look_up = [&](int input, Value rows) {
    expect_rank(call[input], 2, 2);
    const Value found = ops::embedding(call[input], fitted_to(builder, rows, ids.shape()));
    return as_wide_as(builder, decode(input, found), call[5]);
  };
  Value sum =
      look_up(2, ids) + look_up(3, positions.value_or(ops::iota(call.graph(), {ids.size(1)}, 0)));
  if (call.has(1) || call.has(4)) sum = sum + look_up(4, call[1]);
  const Value output = ops::layer_norm(sum, 1, decode(5, call[5]), decode(6, call[6]),
                                       call.real("epsilon", kBertEpsilon))
                           .output;
  const Value mask = call.has(7) ? builder.with_shape(call[7], ids.shape())
                                 : ops::expand(ops::like(ids, 0.0), ids.shape());
  const Value lengths = ops::reduce(Op::add, ops::equal(mask, ops::like(mask, 1.0)), {1}, false);
  return {output, ops::cast(lengths, DType::i32), sum};
}

Operands embed_layer_normalization(Call& call) {
  return embedded(call, call.optional(8), [](int /*input*/, Value x) { return x; });
}

Operands quantized_embed_layer_normalization(Call& call) {
  constexpr int kToScale = 6;
  constexpr int kToZeroPoint = 11;
  return embedded(call, std::nullopt, [&](int input, Value codes) {
    const auto number = [&](int at) { return ops::to_float(call.builder().reshape(call[at], {})); };
    return (ops::to_float(codes) - number(input + kToZeroPoint)) * number(input + kToScale);
  });
}

/// It may also add a residual and a bias first, and then gives that sum too.
Operands fused_group_norm(Call& call) {
  Builder& builder = call.builder();
  expect_rank(call[0], 4, 4);
  const bool is_last = call.flag("channels_last", true);
  const auto channels_last = [&](Value x) { return is_last ? x : ops::permute(x, {0, 2, 3, 1}); };
  const auto as_given = [&](Value x) {
    return ops::cast(is_last ? x : ops::permute(x, {0, 3, 1, 2}), call[0].dtype());
  };
  Value sum = ops::widen(as_wide_as(builder, channels_last(call[0]), call[1]));
  if (call.has(3)) {
    const Value skip = call[3].rank() == 2
                           ? ops::reshape(call[3], {call[3].size(0), 1, 1, call[3].size(1)})
                           : channels_last(call[3]);
    sum = with_residual(builder, sum, call.optional(4), skip);
  }
  Value output =
      ops::group_norm(ops::permute(sum, {0, 3, 1, 2}), positive_attribute(call, "groups"), call[1],
                      call[2], call.real("epsilon", 1e-5))
          .output;
  if (call.integer("activation") != 0) {
    if (call.integer("activation") != 1) fail("its activation must be 0, or 1 for SiLU");
    output = ops::silu(output);
  }
  return {as_given(ops::permute(output, {0, 2, 3, 1})), as_given(sum)};
}

template <bool tanh_approximation>
Operands biased_gelu(Call& call) {
  const Value x = with_bias(call.builder(), ops::widen(call[0]), call.optional(1));
  return {ops::cast(ops::gelu(x, tanh_approximation), call[0].dtype())};
}

Operands quick_gelu(Call& call) { return {ops::swish(call[0], call.real("alpha", 1.702))}; }

Operands bias_split_gelu(Call& call) {
  const Value x = with_bias(call.builder(), ops::widen(call[0]), call[1]);
  const std::vector<Value> halves =
      parts_along(call.builder(), x, -1, Shape(2, width_of_parts(call.builder(), x, 2)));
  return {ops::cast(halves[0] * ops::gelu(halves[1], false), call[0].dtype())};
}

Operands bias_add(Call& call) {
  return {ops::cast(with_residual(call.builder(), call[0], call[1], call[2]), call[0].dtype())};
}

}  // namespace

Operators fused_layer_operators() {
  return {
      {"com.microsoft.SkipLayerNormalization", skip_layer_normalization, "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_normalization, "epsilon"},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization,
       "epsilon mask_index_type"},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_normalization,
       "epsilon mask_index_type"},
      {"com.microsoft.GroupNorm", fused_group_norm, "activation channels_last epsilon groups"},
      {"com.microsoft.SkipGroupNorm", fused_group_norm, "activation channels_last epsilon groups"},
      {"com.microsoft.Gelu", biased_gelu<false>},
      {"com.microsoft.BiasGelu", biased_gelu<false>},
      {"com.microsoft.FastGelu", biased_gelu<true>},
      {"com.microsoft.QuickGelu", quick_gelu, "alpha"},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.BiasAdd", bias_add},
  };
}

}  // namespace tilestitch::onnx
