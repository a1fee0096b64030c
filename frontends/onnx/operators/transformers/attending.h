#pragma once

#include "frontends/onnx/call.h"

namespace tilestitch::onnx {

/// What all the attention operators have in common. Its operands are [batch, heads, length, width],
/// and several heads of queries may share one of keys and values. It computes in f32 or f64.
class Attending {
 public:
  /// The default scale is 1 / sqrt(width).
  Attending(Builder& builder, Value query, Value key, Value value, std::optional<double> scale);

  /// [batch, heads, queries, keys]
  Shape shape() const;
  /// The number of each key, which broadcasts to that shape.
  Value key_positions() const;
  /// The same for queries, the first of which is at the key `start`.
  Value query_positions(Value start) const;

  // --- What changes the scores. Operands broadcast to their shape. ---

  /// Keeps scores within this much of zero, before anything is added. Zero means no limit.
  void cap(double limit);
  void add(Value bias);
  void hide_unless(Value is_visible);
  /// The first query is at the key `start`, and each sees so many keys before and after its own
  /// place. A negative number means all.
  void keep_window(Value start, std::int64_t before, std::int64_t after);
  void keep_causal(const Sym& start);
  /// One more score, for each head, that takes its share of the softmax and has no value.
  void add_sink(Value scores);

  // --- The result, and the steps to it. A query that sees no key gets zeros. ---

  Value products() const;
  Value capped_scores() const;
  Value masked_scores() const;
  Value weights() const;
  Value weighted_values(Value weights) const;
  /// Without the steps in memory, unless the scores are capped.
  Value output() const;

 private:
  /// To be added to the scores.
  std::optional<Value> mask(bool with_causal) const;

  Builder& builder_;
  Value query_;
  Value key_;
  Value value_;
  std::optional<double> scale_;
  double cap_ = 0;
  std::optional<Value> bias_;
  std::optional<Value> is_visible_;
  std::optional<Value> sinks_;
  bool is_causal_ = false;  ///< From the first key on, which the primitive knows.
};

/// The attribute "scale", if it is there.
std::optional<double> stated_scale(const Call& call);
/// The same, where zero also stands for the default.
std::optional<double> nonzero_scale(const Call& call);

/// A number for each sequence, as an i64 that broadcasts to the scores.
Value for_each_sequence(Builder& builder, Value numbers, const Sym& batch);

}  // namespace tilestitch::onnx
