// ONNX's own attention, and what goes with it.
#include <array>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/attending.h"
#include "frontends/onnx/operators/transformers/heads.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

/// An input that has its heads apart already, or as many as the attribute says.
Value with_heads(Call& call, int input, std::string_view attribute) {
  const Value x = call[input];
  expect_rank(x, 3, 4);
  if (x.rank() == 3) return split_heads(call.builder(), x, positive_attribute(call, attribute));
  if (call.integer(attribute, 0) == 0) return x;
  return call.builder().with_size(x, 1, positive_attribute(call, attribute));
}

/// The softmax is never in less than f32, even if the node would allow that.
Value at_softmax_precision(const Call& call, Value query) {
  const bool is_double = call.dtype("softmax_precision", DType::f32) == DType::f64;
  return is_double ? ops::cast(query, DType::f64) : query;
}

/// The keys that a short mask does not reach are hidden.
void apply_mask(Builder& builder, Attending& attending, Value mask) {
  const bool is_bool = mask.dtype() == DType::boolean;
  if (!is_bool) mask = ops::to_float(mask);
  if (const Sym keys = attending.shape().back(); mask.rank() > 0 && mask.size(-1) != keys) {
    if (provably_at_most(keys + 1, mask.size(-1)))
      fail("the mask {} is longer than the {} keys", mask.type(), keys);
    builder.equate(min(mask.size(-1), keys), mask.size(-1));
    Shape rest = mask.shape();
    rest.back() = keys - mask.size(-1);
    const Value hidden = is_bool ? ops::like(mask, 0.0) : ops::like(mask, lowest(mask.dtype()));
    mask = ops::concat({mask, ops::expand(hidden, rest)}, -1);
  }
  is_bool ? attending.hide_unless(mask) : attending.add(mask);
}

std::int64_t window_in(const Call& call, std::string_view attribute) {
  const std::int64_t size = call.integer(attribute, -1);
  if (size < -1) fail("the attribute '{}' is {}, but must be -1 or more", attribute, size);
  return size;
}

Value step_to_show(const Call& call, const Attending& attending) {
  constexpr std::array kSteps{&Attending::products, &Attending::capped_scores,
                              &Attending::masked_scores, &Attending::weights};
  const std::int64_t mode = call.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(kSteps)) fail("there is no qk_matmul_output_mode {}", mode);
  return (attending.*kSteps[mode])();
}

Operands attention(Call& call) {
  Builder& builder = call.builder();
  const Value query = with_heads(call, 0, "q_num_heads");
  Value key = with_heads(call, 1, "kv_num_heads");
  Value value = with_heads(call, 2, "kv_num_heads");
  Sym past = 0;
  if (call.has(4) || call.has(5)) {
    if (call.has(6)) fail("it cannot have both a past and nonpad_kv_seqlen");
    key = after_past(builder, call[4], key);
    value = after_past(builder, call[5], value);
    past = call[4].size(2);
  }

  Attending attending(builder, at_softmax_precision(call, query), key, value, stated_scale(call));
  attending.cap(call.real("softcap", 0));
  if (call.has(3)) apply_mask(builder, attending, call[3]);
  Value start = ops::size_value(call.graph(), past);
  if (call.has(6)) {
    const Value lengths = for_each_sequence(builder, call[6], query.size(0));
    attending.hide_unless(ops::less(attending.key_positions(), lengths));
    start = lengths - ops::size_value(call.graph(), query.size(2));
  }
  if (call.flag("is_causal"))
    call.has(6) ? attending.keep_window(start, -1, 0) : attending.keep_causal(past);
  attending.keep_window(start, window_in(call, "left_window_size"),
                        window_in(call, "right_window_size"));

  const Value output = ops::cast(attending.output(), query.dtype());
  Operands results{call[0].rank() == 3 ? merged_heads(output) : output, key, value};
  if (call.wants(3)) results.emplace_back(ops::cast(step_to_show(call, attending), query.dtype()));
  return results;
}

Operands flex_attention(Call& call) {
  const Attending attending(call.builder(), at_softmax_precision(call, call[0]), call[1], call[2],
                            stated_scale(call));
  const auto modified = [&](std::string_view attribute, Value x) {
    if (!call.has(attribute)) return x;
    const Value given = ops::cast(x, call.dtype("softmax_precision", x.dtype()));
    const Operands results = call.scope().run_within(call.body(attribute), {given}, call.builder());
    if (results.size() != 1) fail("its {} must give one result", attribute);
    return ops::cast(call.builder().with_shape(results[0].plain(), x.shape()), x.dtype());
  };
  const Value weights = ops::softmax(modified("score_mod", attending.products()), 3);
  return {ops::cast(attending.weighted_values(modified("prob_mod", weights)), call[2].dtype())};
}

/// x has its heads apart, and the node says how much of each turns.
Operands rotation_of(Call& call, Value x, Value cosines, Value sines) {
  expect_rank(cosines, 3, 3);
  const bool turns_all = call.integer("rotary_embedding_dim", 0) == 0;
  const Sym turned = turns_all ? x.size(3) : positive_attribute(call, "rotary_embedding_dim");
  if (Guard::equal(2 * cosines.size(2), turned).proven() == false)
    fail("{} cosines cannot rotate {} elements of each head", cosines.size(2), turned);
  call.builder().equate(2 * cosines.size(2), turned);
  x = rotated(call.builder(), x, cosines, sines, call.flag("interleaved"));
  return {call[0].rank() == 3 ? merged_heads(x) : x};
}

Operands rotary_embedding(Call& call) {
  const auto angles = [&](Value table) { return call.has(3) ? rows_at(table, call[3]) : table; };
  return rotation_of(call, with_heads(call, 0, "num_heads"), angles(call[1]), angles(call[2]));
}

Operands microsoft_rotary_embedding(Call& call) {
  expect_default(call, "is_packed_batching", 0);
  if (call.real("scale", 1) != 1) fail("a scale other than 1 is not supported");
  expect_rank(call[2], 2, 2);
  const bool counts_heads = call[0].rank() == 3 && call.integer("num_heads", 0) == 0;
  const Value x = counts_heads
                      ? split_heads(call.builder(), call[0],
                                    width_of_parts(call.builder(), call[0], 2 * call[2].size(1)))
                      : with_heads(call, 0, "num_heads");
  Value positions = call[1];
  if (positions.rank() < 2)  // Only the first is given.
    positions = call.builder().reshape(positions, {}) + ops::iota(call.graph(), {1, x.size(2)}, 1);
  return rotation_of(call, x, rows_at(call[2], positions), rows_at(call[3], positions));
}

Operands tensor_scatter(Call& call) {
  const Value cache = call[0];
  const std::int64_t axis = call.axis("axis", cache.rank(), -2);
  if (axis == 0) fail("its axis cannot be the batch");
  expect_rank(call[1], cache.rank(), cache.rank());
  Shape shape = cache.shape();
  shape[axis] = call[1].size(axis);
  Value places = ops::iota(call.graph(), shape, axis);
  if (call.has(2)) {
    const Value starts = for_each_sequence(call.builder(), call[2], shape[0]);
    places = places + ops::reshape(starts, concatenated({shape[0]}, Shape(shape.size() - 1, 1)));
  }
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    places = ops::remainder(places, ops::size_value(call.graph(), cache.size(axis)));
  return {ops::scatter(cache, axis, places, call.builder().with_shape(call[1], shape), {})};
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", attention,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision"},
      {"ai.onnx.preview.FlexAttention", flex_attention,
       "prob_mod scale score_mod softmax_precision"},
      {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
      {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
      {"TensorScatter", tensor_scatter, "axis mode"},
  };
}

}  // namespace tilestitch::onnx
