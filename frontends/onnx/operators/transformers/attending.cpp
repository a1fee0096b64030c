#include "frontends/onnx/operators/transformers/attending.h"

#include <cmath>
#include <limits>

#include "base/limits.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/transformers/heads.h"
#include "frontends/onnx/operators/transformers/operands.h"

namespace tilestitch::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Value at_most(Value a, Value b) { return ops::elementwise(ir::Op::le, {a, b}); }

}  // namespace

Attending::Attending(Builder& builder, Value query, Value key, Value value,
                     std::optional<double> scale)
    : builder_(builder), query_(ops::widen(query)), scale_(scale) {
  for (const Value& it : {query, key, value}) {
    expect_rank(it, 4, 4);
    if (!is_float(it.dtype())) fail("it needs floats, not {}", it.type());
  }
  if (query.size(3) == 0) fail("the heads of {} are empty", query.type());
  if (scale && !std::isfinite(*scale)) fail("its scale cannot be {}", *scale);
  const auto for_queries = [&](Value x, const Sym& width) {
    x = builder.with_shape(x, {query.size(0), key.size(1), key.size(2), width});
    return repeated_heads(builder, ops::cast(x, query_.dtype()), query.size(1));
  };
  key_ = for_queries(key, query.size(3));
  value_ = for_queries(value, value.size(3));
}

Shape Attending::shape() const {
  return {query_.size(0), query_.size(1), query_.size(2), key_.size(2)};
}

Value Attending::key_positions() const { return ops::iota(builder_.graph(), {key_.size(2)}, 0); }

Value Attending::query_positions(Value start) const {
  return ops::iota(builder_.graph(), {query_.size(2), 1}, 0) + start;
}

void Attending::cap(double limit) {
  if (limit < 0 || !std::isfinite(limit)) fail("its softcap cannot be {}", limit);
  cap_ = limit;
}

void Attending::add(Value bias) {
  bias = ops::cast(fitted_to(builder_, bias, shape()), query_.dtype());
  bias_ = bias_ ? *bias_ + bias : bias;
}

void Attending::hide_unless(Value is_visible) {
  is_visible = fitted_to(builder_, is_visible, shape());
  is_visible_ = is_visible_ ? *is_visible_ & is_visible : is_visible;
}

void Attending::keep_window(Value start, std::int64_t before, std::int64_t after) {
  const auto reach = [&](std::int64_t keys) {
    return ops::like(start, std::min(keys, limits::kElements.most));
  };
  const Value own = query_positions(start);
  if (before >= 0) hide_unless(at_most(own - reach(before), key_positions()));
  if (after >= 0) hide_unless(at_most(key_positions(), after == 0 ? own : own + reach(after)));
}

void Attending::keep_causal(const Sym& start) {
  if (start == 0) {
    is_causal_ = true;
  } else if (!provably_at_most(key_.size(2), start + 1)) {
    keep_window(ops::size_value(builder_.graph(), start), -1, 0);
  }
}

void Attending::add_sink(Value scores) {
  const Sym heads = query_.size(1);
  scores = ops::expand(fitted_to(builder_, scores, {heads}), {heads});
  sinks_ = ops::reshape(ops::cast(scores, query_.dtype()), {heads, 1, 1});
}

std::optional<Value> Attending::mask(bool with_causal) const {
  std::optional<Value> is_visible = is_visible_;
  if (is_causal_ && with_causal) {
    const Value is_earlier =
        at_most(key_positions(), query_positions(ops::size_value(builder_.graph(), 0)));
    is_visible = is_visible ? *is_visible & is_earlier : is_earlier;
  }
  if (!is_visible) return bias_;
  return ops::where(*is_visible, bias_.value_or(ops::like(query_, 0.0)),
                    ops::like(query_, kHidden));
}

Value Attending::products() const {
  const Value width = ops::cast(ops::size_value(builder_.graph(), query_.size(3)), query_.dtype());
  return ops::matmul(query_, ops::transpose(key_, 2, 3)) *
         (scale_ ? ops::like(query_, *scale_) : ops::rsqrt(width));
}

Value Attending::capped_scores() const {
  return cap_ == 0 ? products() : ops::unary(ir::Op::tanh, products() * (1 / cap_)) * cap_;
}

Value Attending::masked_scores() const {
  const auto added = mask(true);
  return added ? capped_scores() + *added : capped_scores();
}

Value Attending::weights() const {
  const Value scores = masked_scores();
  Value weights = ops::softmax(scores, 3);
  if (sinks_) weights = weights * ops::sigmoid(ops::log_sum_exp(scores, {3}, true) - *sinks_);
  const auto added = mask(true);
  if (!added) return weights;
  const Value sees_none =
      ops::equal(ops::reduce(ir::Op::max, *added, {-1}, true), ops::like(scores, kHidden));
  return ops::where(sees_none, ops::like(scores, 0.0), weights);
}

Value Attending::weighted_values(Value weights) const {
  return ops::matmul(ops::cast(builder_.with_shape(weights, shape()), value_.dtype()), value_);
}

Value Attending::output() const {
  if (cap_ != 0) return weighted_values(weights());
  if (!sinks_) return ops::attention(query_, key_, value_, mask(false), is_causal_, scale_);
  const auto [output, total] =
      ops::attention_with_lse(query_, key_, value_, mask(false), is_causal_, scale_);
  return output * ops::sigmoid(ops::reshape(total, concatenated(total.shape(), {1})) - *sinks_);
}

std::optional<double> stated_scale(const Call& call) {
  return call.has("scale") ? std::optional(call.real("scale")) : std::nullopt;
}

std::optional<double> nonzero_scale(const Call& call) {
  return call.real("scale", 0) == 0 ? std::nullopt : stated_scale(call);
}

Value for_each_sequence(Builder& builder, Value numbers, const Sym& batch) {
  if (!is_integer(numbers.dtype())) fail("lengths must be integers, not {}", numbers.type());
  const Value list = ops::reshape(numbers, {element_count(numbers.shape())});
  return ops::reshape(ops::cast(builder.with_size(list, 0, batch), DType::i64), {batch, 1, 1, 1});
}

}  // namespace tilestitch::onnx
