// Attention over a cache that each sequence has filled to a length of its own.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/attending.h"
#include "frontends/onnx/operators/transformers/heads.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

enum CachedInput : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSinks,
  kQueryNorm = 14,
  kKeyNorm,
};

std::vector<Value> new_heads(Call& call) {
  Builder& builder = call.builder();
  const Sym heads = positive_attribute(call, "num_heads");
  const Sym shared = positive_attribute(call, "kv_num_heads");
  if (!call.has(kKey) && !call.has(kValue)) {
    return parts_along(builder, split_heads(builder, call[kQuery], heads + 2 * shared), 1,
                       {heads, shared, shared});
  }
  const Value query = split_heads(builder, call[kQuery], heads);
  const auto like_query = [&](Value x) {
    return builder.with_shape(split_heads(builder, x, shared),
                              {query.size(0), shared, query.size(2), query.size(3)});
  };
  return {query, like_query(call[kKey]), like_query(call[kValue])};
}

/// The same numbers. A lookup makes it an error if one is not below the bound, and unlike a check
/// does not come between kernels.
Value known_below(Value numbers, const Sym& bound) {
  return ops::index(ops::iota(numbers.graph(), {bound}, 0), {numbers}, false);
}

/// A cache of this capacity with the past before `start`, then the new rows, and then zeros.
Value appended(Builder& builder, Value past, Value rows, Value start, const Sym& capacity) {
  expect_rank(past, 4, 4);
  if (past.dtype() != rows.dtype()) fail("the past {} must be {}", past.type(), rows.dtype());
  past = builder.with_shape(past, {rows.size(0), rows.size(1), past.size(2), rows.size(3)});
  const Value padded = ops::pad(past, {0, 0, 0, 0}, {0, 0, capacity - past.size(2), 0}, 0.0);
  // A scatter would take a copy of the cache first. This writes it once.
  const Value row = ops::iota(past.graph(), {capacity, 1}, 0) - start;
  const Value first = ops::like(row, 0.0);
  const Value nearest = ops::clamp(row, first, ops::size_value(past.graph(), rows.size(2) - 1));
  const Value added = ops::gather(rows, 2, ops::expand(nearest, padded.shape()));
  return ops::where(ops::less(row, first), padded,
                    ops::where(ops::equal(row, nearest), added, ops::like(past, 0.0)));
}

/// For the rotation, as [batch, length]. A first prompt counts up from the first that is given.
Value token_positions(Call& call, Value start, const Sym& length, const Sym& total) {
  const Value counted = ops::iota(call.graph(), {1, length}, 1);
  if (!call.has(kPositions)) return ops::reshape(start, {start.size(0), 1}) + counted;
  const Value given = fitted_to(call.builder(), call[kPositions], {start.size(0), length});
  return ops::where(ops::guard_value(call.graph(), Guard::equal(total, length)),
                    ops::slice(ops::slice(given, 0, 0, 1), 1, 0, 1) + counted, given);
}

/// Normalises and rotates queries or keys, if the node asks for that.
Value prepared(Call& call, Value x, CachedInput norm, std::string_view epsilon, Value positions) {
  if (call.has(norm))
    x = ops::rms_norm(x, call[norm], call.real(epsilon, call.real("qk_norm_epsilon", 1e-6)));
  const bool has_cosines = call.has(kCosines);
  const bool has_sines = call.has(kSines);
  if (!call.flag("do_rotary")) return x;
  if (!has_cosines || !has_sines) fail("do_rotary needs cosines and sines");
  return rotated(call.builder(), x, rows_at(call[kCosines], positions),
                 rows_at(call[kSines], positions), call.flag("rotary_interleaved"));
}

/// The queries that pad a prompt see what its last token sees.
void keep_visible(const Call& call, Attending& attending, Value start, Value last) {
  const bool is_causal = call.flag("causal", true);
  const Value own =
      is_causal ? ops::elementwise(Op::min, {attending.query_positions(start), last}) : last;
  attending.hide_unless(ops::elementwise(Op::le, {attending.key_positions(), own}));
  const std::int64_t window = call.integer("local_window_size", -1);
  if (window == -1) return;
  if (window < 1 || !is_causal)
    fail("local_window_size is {}, but must be -1, or positive in causal attention", window);
  attending.hide_unless(ops::less(own - ops::like(own, window), attending.key_positions()));
}

Operands group_query_attention(Call& call) {
  constexpr std::int64_t kTypicalLength = 256;
  Builder& builder = call.builder();
  for (const char* it : {"sliding_window_cache", "qk_output"}) expect_default(call, it, 0);
  for (const char* it : {"k_quant_type", "v_quant_type"}) call.choice(it, {"NONE"});
  const std::vector<Value> parts = new_heads(call);
  const bool has_past = call.has(kPastKey) || call.has(kPastValue);
  if (has_past) expect_rank(call[kPastKey], 4, 4);
  const Sym past = has_past ? call[kPastKey].size(2) : 0;
  const Sym total = builder.sizes(builder.reshape(call[kTotalLength], {}), kTypicalLength).front();
  if (!has_past) builder.equate(total, parts[0].size(2));

  const Value last =
      known_below(for_each_sequence(builder, call[kLastPositions], parts[0].size(0)), total);
  // Only a first prompt is padded, and that starts at 0.
  const Value start =
      known_below(ops::clamp(last - ops::size_value(call.graph(), parts[0].size(2) - 1),
                             ops::like(last, 0.0), std::nullopt),
                  max(min(past, total - parts[0].size(2)) + 1, 0));
  const Value positions = token_positions(call, start, parts[0].size(2), total);
  const Value query = prepared(call, parts[0], kQueryNorm, "q_norm_epsilon", positions);
  Value key = prepared(call, parts[1], kKeyNorm, "k_norm_epsilon", positions);
  Value value = parts[2];
  if (has_past) {
    key = appended(builder, call[kPastKey], key, start, max(past, total));
    value = appended(builder, call[kPastValue], value, start, max(past, total));
  }

  const auto filled = [&](Value cache) { return ops::slice(cache, 2, 0, total); };
  Attending attending(builder, query, filled(key), filled(value), nonzero_scale(call));
  attending.cap(call.real("softcap", 0));
  keep_visible(call, attending, start, last);
  if (!has_past && call.flag("causal", true)) attending.keep_causal(0);  // The kernel skips more.
  if (call.has(kBias)) attending.add(call[kBias]);
  if (call.has(kSinks) || call.integer("smooth_softmax", 0) == 1)
    attending.add_sink(call.optional(kSinks).value_or(ops::like(query, 0.0)));
  return {merged_heads(ops::cast(attending.output(), query.dtype())), key, value};
}

}  // namespace

Operators cached_attention_operators() {
  return {
      {"com.microsoft.GroupQueryAttention", group_query_attention,
       "causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads "
       "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
       "smooth_softmax softcap v_quant_type"},
  };
}

}  // namespace tilestitch::onnx
