#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ops/sources.h"

// Attention with a rule for each score, and its backward pass. Neither holds all the scores.
namespace tilestitch::ops {

/// What happens to the scores. All broadcast to their shape.
struct ScoreRule {
  Value changed;
  Value visible;  ///< A bool that does not depend on the scores.
  /// The derivative of each changed score by the plain one, which only a backward pass needs.
  std::optional<Value> slope{};
};

/// A state for each block of scores: 0 hides it, 1 leaves that to the rule, and 2 shows all of it.
struct BlockTable {
  Value states;
  Sym queries;  ///< Of one block.
  Sym keys;
};

/// The operands broadcast, and share heads, as those of attention() do.
struct RuledAttention {
  Value query;
  Value key;
  Value value;
  double scale = 1;
  /// Gets the scaled scores. What it does with them must be elementwise.
  std::function<ScoreRule(Value scores)> rule;
  std::optional<BlockTable> blocks{};
  /// Makes the factors of the weights after the softmax, as dropout has them.
  std::function<Value()> gain{};
};

/// What attention() does with these arguments. The width of the queries must be a constant, unless
/// there is a scale.
RuledAttention as_ruled(Value query, Value key, Value value, std::optional<Value> mask, bool causal,
                        std::optional<double> scale);

/// The output in f32 or f64, and the log-sum-exp if it is wanted. A query that sees no key gets
/// zeros, and minus infinity.
std::pair<Value, std::optional<Value>> flex_attention(const RuledAttention& attention, bool lse);

/// What a backward pass starts from.
struct Attended {
  Value output;
  Value lse;
  Value of_output;  ///< This and the next are cotangents.
  std::optional<Value> of_lse{};
};

/// The gradients of the query, the key and the value, in their types. Last comes that of the
/// changed scores, which takes memory for all of them if it is used.
std::vector<Value> attention_gradients(const RuledAttention& attention, const Attended& attended);

/// The primitives that compute a `flex_attention` or an `attention_backward` from these operands.
Value with_whole_scores(const ir::Node& node, const std::vector<Value>& operands);

}  // namespace tilestitch::ops
