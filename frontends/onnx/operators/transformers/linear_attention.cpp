// Layers that keep a state of one size, however long the past is.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/table.h"
#include "frontends/onnx/operators/transformers/attending.h"
#include "frontends/onnx/operators/transformers/heads.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

Value state_or_zeros(Call& call, int input, const Shape& shape) {
  return call.has(input) ? call.builder().with_shape(call[input], shape)
                         : ops::expand(ops::like(call[0], 0.0), shape);
}

Operands causal_convolution(Call& call) {
  expect_default(call, "ndim", 1);
  expect_rank(call[0], 3, 3);
  expect_rank(call[1], 3, 3);
  const Sym channels = call[1].size(0);
  const Sym taps = call[1].size(2);
  if (taps == 0) fail("its kernel is empty");
  const Value x = call.builder().with_size(call[0], 1, channels);
  const Value weight = call.builder().with_size(call[1], 1, 1);
  const Sym dilation = call.has("dilation") ? positive_attribute(call, "dilation") : 1;
  const Sym history = (taps - 1) * dilation;
  const Sym& length = x.size(2);
  const Value all = ops::concat({state_or_zeros(call, 3, {x.size(0), channels, history}), x}, 2);
  const Value windows = ops::strided(ops::widen(all), {x.size(0), channels, length, taps},
                                     {channels * all.size(2), all.size(2), 1, dilation}, 0);
  Value sum = ops::reduce(Op::add, windows * ops::widen(weight), {3}, false);
  if (call.has(2))
    sum = sum + ops::reshape(call.builder().with_shape(call[2], {channels}), {channels, 1});
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") sum = ops::silu(sum);
  return {ops::cast(sum, x.dtype()), ops::slice(all, 2, length, history)};
}

/// The inputs of a linear attention, in f32 and with their heads apart. All but the queries have
/// as many heads as the state, or one.
struct Recurrence {
  Value queries;
  Value keys;
  Value values;
  std::optional<Value> decays{};
  std::optional<Value> rates{};

  /// The state after this token, and what the queries read from it.
  std::pair<Value, Value> step(Builder& body, Value number, Value state) const {
    const auto token = [&](Value x, std::int64_t unit_axis) {
      const Value one = ops::index(body.adopt(x), {std::nullopt, std::nullopt, number}, false);
      Shape shape = one.shape();
      shape.insert(shape.begin() + unit_axis, 1);
      return ops::reshape(one, shape);
    };
    const Value key = token(keys, 3);
    Value update = token(values, 2);
    if (decays) state = state * token(*decays, 3);
    if (rates) update = token(*rates, 3) * (update - ops::reduce(Op::add, state * key, {2}, true));
    state = state + key * update;
    const Value read = token(queries, 3) * repeated_heads(body, state, queries.size(1));
    return {state, ops::reduce(Op::add, read, {2}, false)};
  }
};

Recurrence recurrence_of(Call& call) {
  Builder& builder = call.builder();
  const auto apart = [&](int input, const Sym& heads) {
    const Value x = split_heads(builder, ops::cast(call[input], DType::f32), heads);
    return builder.with_shape(x, {call[0].size(0), heads, call[0].size(1), x.size(3)});
  };
  const std::int64_t query_heads = positive_attribute(call, "q_num_heads");
  const std::int64_t key_heads = positive_attribute(call, "kv_num_heads");
  const bool has_own_heads = call.integer("v_num_heads", 0) != 0;
  if (has_own_heads && query_heads != key_heads)
    fail("with v_num_heads, queries and keys must have as many heads");
  const std::int64_t heads = has_own_heads ? positive_attribute(call, "v_num_heads") : key_heads;
  const Value queries = apart(0, query_heads);
  const Sym& width = queries.size(3);
  const auto scale = nonzero_scale(call);
  Recurrence it{
      repeated_heads(
          builder,
          scale ? queries * *scale
                : queries * ops::rsqrt(ops::to_float(ops::size_value(call.graph(), width))),
          std::max(query_heads, heads)),
      repeated_heads(builder, builder.with_size(apart(1, key_heads), 3, width), heads),
      apart(2, heads)};
  const auto rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) {
    const Value logarithms = apart(4, heads);
    it.decays = ops::unary(Op::exp, fitted_to(builder, logarithms, it.keys.shape()));
  }
  if (rule.ends_with("delta"))
    it.rates = builder.with_size(apart(5, call[5].size(-1) == 1 ? 1 : heads), 3, 1);
  return it;
}

Operands linear_attention(Call& call) {
  const Recurrence recurrence = recurrence_of(call);
  const Value keys = recurrence.keys;
  const Sym& length = keys.size(2);
  const Value initial = state_or_zeros(
      call, 3, {keys.size(0), keys.size(1), keys.size(3), recurrence.values.size(3)});
  const auto [last, stacks, continues] = repeat(
      call.builder(), ops::size_value(call.graph(), length), {ops::cast(initial, DType::f32)},
      [&](Builder& body, Value number, const auto& carried) {
        const auto [state, output] = recurrence.step(body, number, carried[0]);
        Iteration iteration{{state}, {output}};
        if (call.wants(2)) iteration.stacked.push_back(state);
        return iteration;
      });
  const Value outputs = ops::permute(stacks[0], {1, 2, 0, 3});
  Operands results{ops::cast(merged_heads(outputs), call[0].dtype()),
                   ops::cast(last[0], initial.dtype())};
  if (call.wants(2))
    results.emplace_back(ops::cast(ops::transpose(stacks[1], 0, 1), initial.dtype()));
  return results;
}

}  // namespace

Operators linear_attention_operators() {
  return {
      {"CausalConvWithState", causal_convolution, "activation dilation"},
      {"com.microsoft.CausalConvWithState", causal_convolution, "activation dilation ndim"},
      {"LinearAttention", linear_attention,
       "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
      {"com.microsoft.LinearAttention", linear_attention,
       "chunk_size kv_num_heads q_num_heads scale update_rule"},
  };
}

}  // namespace tilestitch::onnx
