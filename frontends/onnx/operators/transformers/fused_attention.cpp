// The attention that ONNX Runtime's optimiser leaves in encoders, and in decoders whose past grows.
#include <array>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/attending.h"
#include "frontends/onnx/operators/transformers/heads.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

/// A list has the length of each sequence. After those it may have where each starts, or offsets
/// that only a GPU's kernels need.
Value keys_within(Builder& builder, const Attending& attending, Value list) {
  const Sym batch = attending.shape().front();
  const auto has = [&](const Sym& size) {
    return builder.typical(list.size(0)) == builder.typical(size);
  };
  const bool has_starts = !has(batch) && has(2 * batch);
  list = builder.with_size(list, 0,
                           has_starts           ? 2 * batch
                           : has(3 * batch + 2) ? 3 * batch + 2
                                                : batch);
  const auto is_before = [&](const Sym& part) {
    return ops::less(attending.key_positions(),
                     for_each_sequence(builder, ops::slice(list, 0, part * batch, batch), batch));
  };
  return has_starts ? ops::not_equal(is_before(0), is_before(0) & is_before(1)) : is_before(0);
}

/// Padding is not hidden, but gets a low score.
void lower_padding(Call& call, Attending& attending, Value mask) {
  expect_rank(mask, 1, 3);
  const auto is_set = [&] {
    const Sym queries = mask.rank() == 3 ? mask.size(1) : 1;
    return ops::reshape(ops::less(ops::like(mask, 0.0), mask),
                        {mask.size(0), 1, queries, mask.size(-1)});
  };
  const auto score = [&](double it) { return ops::literal(call.graph(), it, DType::f32); };
  attending.add(
      ops::where(mask.rank() == 1 ? keys_within(call.builder(), attending, mask) : is_set(),
                 score(0), score(call.real("mask_filter_value", -10000))));
}

/// From the queries, keys and values side by side. It gives the output and the present.
Operands self_attention(Call& call, Value projected, std::optional<Value> mask,
                        std::optional<Value> past, std::optional<Value> bias) {
  Builder& builder = call.builder();
  expect_default(call, "do_rotary", 0);
  expect_default(call, "past_present_share_buffer", 0);
  const Axes stated = call.integers("qkv_hidden_sizes", Axes{});
  if (!stated.empty() && (stated.size() != 3 || std::ranges::min(stated) < 1))
    fail("qkv_hidden_sizes must be three positive sizes, not {}", bracketed(stated));
  std::vector<Value> parts = parts_along(
      builder, projected, -1,
      stated.empty() ? Shape(3, width_of_parts(builder, projected, 3)) : to_shape(stated));
  for (Value& it : parts) it = split_heads(builder, it, positive_attribute(call, "num_heads"));
  if (past) {
    expect_rank(*past, 5, 5);
    const std::vector<Value> halves = parts_along(builder, *past, 0, {1, 1});
    for (const int i : {0, 1}) {
      const Value half = ops::reshape(halves[i], take(past->shape(), {1, 2, 3, 4}));
      parts[1 + i] = after_past(builder, half, parts[1 + i]);
    }
  }

  Attending attending(builder, parts[0], parts[1], parts[2], nonzero_scale(call));
  if (mask) lower_padding(call, attending, *mask);
  if (bias) attending.add(*bias);
  if (call.flag("unidirectional")) attending.keep_causal(past ? past->size(3) : 0);
  Operands results{merged_heads(ops::cast(attending.output(), projected.dtype()))};
  if (call.wants(1)) results.emplace_back(stack(builder, {parts[1], parts[2]}, 0));
  return results;
}

Operands projecting_attention(Call& call) {
  expect_rank(call[1], 2, 2);
  const Value projected =
      with_bias(call.builder(), matrix_product(call.builder(), call[0], call[1]), call.optional(2));
  return self_attention(call, projected, call.optional(3), call.optional(4), call.optional(5));
}

Operands quantized_attention(Call& call) {
  expect_rank(call[1], 2, 2);
  const Operands factors{call[0],         call[1],         call[3], call[4],
                         call.operand(6), call.operand(7), call[2]};
  const Value projected =
      result_of("com.microsoft.MatMulIntegerToFloat", Call(call.node(), factors, call.scope()));
  return self_attention(call, projected, call.optional(5), call.optional(8), std::nullopt);
}

/// One of the parts that alternate within each head of [batch, length, heads, parts, width].
Value interleaved_part(Call& call, Value x, std::int64_t part, std::int64_t parts) {
  const Sym heads = positive_attribute(call, "num_heads");
  x = call.builder().with_shape(x, {x.size(0), x.size(1), heads, parts, x.size(4)});
  return ops::reshape(ops::slice(x, 3, part, 1), {x.size(0), x.size(1), heads * x.size(4)});
}

/// Keys and values that come with their heads apart are those of an earlier step, which has added
/// their bias.
std::array<Value, 3> queries_keys_and_values(Call& call) {
  Builder& builder = call.builder();
  const int given = call[0].rank() == 5 ? 0 : call[1].rank() == 5 ? 1 : 3;
  const Sym heads = positive_attribute(call, "num_heads");
  std::array<Value, 3> parts;
  Shape widths;
  for (int i = 0; i < 3; ++i) {
    parts[i] = i < given ? call[i] : interleaved_part(call, call[given], i - given, 3 - given);
    expect_rank(parts[i], 3, i == 0 ? 3 : 4);
    widths.push_back(parts[i].size(-1) * (parts[i].rank() == 4 ? heads : 1));
  }
  std::array<std::optional<Value>, 3> biases;
  if (call.has(3)) std::ranges::copy(parts_along(builder, call[3], 0, widths), biases.begin());
  for (int i = 0; i < 3; ++i) {
    parts[i] = parts[i].rank() == 4
                   ? builder.with_size(parts[i], 1, heads)
                   : split_heads(builder, with_bias(builder, parts[i], biases[i]), heads);
  }
  return parts;
}

Operands multi_head_attention(Call& call) {
  auto [query, key, value] = queries_keys_and_values(call);
  // A single query sees all keys, even if more than one is new.
  Sym start = key.size(2) == query.size(2) ? 0 : max(2 - query.size(2), 0) * key.size(2);
  if (call.flag("unidirectional")) {
    require(call, Guard::equal((query.size(2) - 1) * (query.size(2) - key.size(2)), 0),
            "unidirectional attention needs one query, or as many as there are new keys");
  }
  if (call.has(6) || call.has(7)) {
    key = after_past(call.builder(), call[6], key);
    value = after_past(call.builder(), call[7], value);
    start += call[6].size(2);
  }
  Attending attending(call.builder(), query, key, value, nonzero_scale(call));
  if (call.has(4)) lower_padding(call, attending, call[4]);
  if (call.has(5)) attending.add(call[5]);
  if (call.flag("unidirectional")) attending.keep_causal(start);
  Operands results{merged_heads(ops::cast(attending.output(), query.dtype())), key, value};
  if (call.wants(3)) results.emplace_back(ops::cast(attending.masked_scores(), query.dtype()));
  return results;
}

}  // namespace

Operators fused_attention_operators() {
  return {
      {"com.microsoft.Attention", projecting_attention,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional"},
      {"com.microsoft.QAttention", quantized_attention,
       "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
      {"com.microsoft.MultiHeadAttention", multi_head_attention,
       "mask_filter_value num_heads scale unidirectional"},
  };
}

}  // namespace tilestitch::onnx
