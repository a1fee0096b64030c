#include "compiler/ops/ruled_attention.h"

#include <cmath>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/score_rules.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

Value turned(Value x) { return transpose(x, -1, -2); }
Value no_score(Value x) { return like(x, lowest(x.dtype())); }

Value scores_of(Value query, Value key, double scale) {
  return matmul(widen(query) * scale, turned(widen(key)));
}

/// Blocks below the diagonal are whole, unless there is a mask too.
BlockTable causal_blocks(Value query, Value key, bool has_mask) {
  constexpr std::int64_t kSide = ir::kKeysOfTurn;
  const Shape shape{ceil_div(query.size(-2), kSide), ceil_div(key.size(-2), kSide)};
  const Value row = iota(query.graph(), shape, 0);
  const Value column = iota(query.graph(), shape, 1);
  const Value is_seen = cast(elementwise(Op::le, {column, row}), DType::i32);
  return {has_mask ? is_seen : is_seen + cast(less(column, row), DType::i32), kSide, kSide};
}

/// `operands` start with the query, the key and the value, which have equal batches.
Value add_ruled(Op op, const RuledAttention& attention, std::vector<Value> operands,
                ir::Attributes attributes) {
  const Value scores = scores_of(operands[0], operands[1], attention.scale);
  const auto [changed, visible, slope] = attention.rule(scores);
  std::vector<Value> results{cast(changed, scores.dtype()), cast(visible, DType::boolean)};
  if (op == Op::attention_backward)
    results.push_back(cast(slope.value_or(like(scores, 1.0)), scores.dtype()));
  if (attention.gain) {
    results.push_back(cast(attention.gain(), scores.dtype()));
    attributes["gain"] = Sym(1);
  }
  for (Value& result : results) result = expand(result, scores.shape());
  if (const auto& blocks = attention.blocks) {
    Shape shape = scores.shape();
    shape.end()[-2] = ceil_div(scores.size(-2), blocks->queries);
    shape.back() = ceil_div(scores.size(-1), blocks->keys);
    operands.push_back(expand(cast(blocks->states, DType::i32), shape));
    attributes["block"] = Shape{blocks->queries, blocks->keys};
  }
  attributes["scale"] = attention.scale;
  attributes["rule"] = ir::cut_out_rule(scores, results, operands);
  return scores.graph().add(op, std::move(operands), std::move(attributes));
}

struct AppliedRule {
  Value scores;  ///< Those that are not visible are minus infinity.
  Value slope;   ///< Only for a backward pass.
  std::optional<Value> gain;

  Value gained(Value weights) const { return gain ? weights * *gain : weights; }
};

/// The node's rule on all scores at once.
AppliedRule apply_rule(const ir::Node& node, const std::vector<Value>& operands) {
  Graph& graph = operands[0].graph();
  const auto captured = operands.begin() + ir::matrices_of_ruled(node);
  std::vector<Value> arguments{scores_of(operands[0], operands[1], node.get<double>("scale"))};
  arguments.insert(arguments.end(), captured, operands.end());
  const std::vector<Value> results = inline_body(*node.get<ir::Body>("rule"), graph, arguments);
  Value visible = results[1];
  if (node.has("block")) {
    Value states = captured[-1];
    for (const std::int64_t axis : {-2, -1}) {
      const Value side = size_value(graph, node.get<Shape>("block").end()[axis]);
      states = take_along(states, axis,
                          elementwise(Op::div, {iota(graph, {visible.size(axis)}, 0), side}));
    }
    visible = where(equal(states, like(states, 1.0)), visible, cast(states, DType::boolean));
  }
  return {where(visible, results[0], no_score(results[0])),
          node.op == Op::attention_backward ? results[2] : Value{},
          node.has("gain") ? std::optional(results.back()) : std::nullopt};
}

Value whole_forward(const ir::Node& node, const std::vector<Value>& operands) {
  const AppliedRule rule = apply_rule(node, operands);
  const Value scores = rule.scores;
  const Value weights = scores.graph().add(Op::softmax, {scores},
                                           {{"axis", Sym(scores.rank() - 1)}, {"safe", Sym(1)}});
  const Value output = matmul(rule.gained(weights), widen(operands[2]));
  if (!node.has("lse")) return output;
  const Value lse = scores.size(-1) == 0 ? reduce(Op::add, scores, {-1}, true) + no_score(scores)
                                         : log_sum_exp(scores, {-1}, true);
  return concat({output, lse}, -1);
}

struct WholeScores {
  Value weights;
  Value of_changed;
  Value of_plain;
};

WholeScores pull_back_to_scores(const ir::Node& node, const std::vector<Value>& operands) {
  const AppliedRule rule = apply_rule(node, operands);
  const Value scores = rule.scores;
  const auto where_seen = [&, is_hidden = equal(scores, no_score(scores))](Value x) {
    return where(is_hidden, like(x, 0.0), x);
  };
  const Value weights = unary(Op::exp, scores - operands[4]);
  const Value of_weights = matmul(widen(operands[3]), turned(widen(operands[2])));
  const Value of_changed = weights * (rule.gained(of_weights) - operands[5]);
  return {rule.gained(weights), where_seen(of_changed), where_seen(of_changed * rule.slope)};
}

Value whole_backward(const ir::Node& node, const std::vector<Value>& operands) {
  const auto [weights, of_changed, of_scores] = pull_back_to_scores(node, operands);
  const double scale = node.get<double>("scale");
  const std::int64_t parts = node.integer("parts");
  const Value turns =
      with_number(Op::div, iota(weights.graph(), {weights.size(-1)}, 0), ir::kKeysOfTurn);
  std::vector<Value> stack;
  for (std::int64_t part = 0; part < parts; ++part) {
    const Value is_own = with_number(Op::eq, with_number(Op::rem, turns, parts), part);
    const Value own = parts == 1 ? of_scores : where(is_own, of_scores, like(weights, 0.0));
    stack.push_back(matmul(own, widen(operands[1])) * scale);
  }
  stack.push_back(matmul(turned(of_scores), widen(operands[0])) * scale);
  stack.push_back(matmul(turned(weights), widen(operands[3])));
  for (Value& gradient : stack) {
    Shape after(gradient.rank(), 0);
    after.back() = node.value().size(-1) - gradient.size(-1);
    gradient = pad(gradient, Shape(after.size(), 0), after, 0.0);
  }
  return concat(stack, -2);
}

}  // namespace

RuledAttention as_ruled(Value query, Value key, Value value, std::optional<Value> mask, bool causal,
                        std::optional<double> scale) {
  const auto rule = [mask, causal](Value scores) {
    Graph& graph = scores.graph();
    ScoreRule it{scores, literal(graph, 1.0, DType::boolean)};
    if (mask) {
      const Value added = additive_mask(*mask, scores.dtype());
      it = {scores + added, not_equal(added, no_score(added))};
    }
    if (!causal) return it;
    const auto along = [&](std::int64_t axis) {
      return iota(graph, scores.shape(), scores.rank() + axis);
    };
    const Value is_earlier = elementwise(Op::le, {along(-1), along(-2)});
    it.visible = mask ? it.visible & is_earlier : is_earlier;
    return it;
  };
  if (!scale && !query.size(-1).is_constant()) fail("attention of any width needs a scale");
  RuledAttention attention{query, key, value,
                           scale ? *scale : 1 / std::sqrt(query.size(-1).constant()), rule};
  // For fewer keys, the table would take longer to make than it saves.
  if (causal && !provably_at_most(key.size(-2), 2 * ir::kKeysOfTurn))
    attention.blocks = causal_blocks(query, key, mask.has_value());
  return attention;
}

std::pair<Value, std::optional<Value>> flex_attention(const RuledAttention& attention, bool lse) {
  const auto operands =
      with_equal_batches({widen(attention.query), widen(attention.key), widen(attention.value)});
  const Value both = add_ruled(Op::flex_attention, attention, operands,
                               lse ? ir::Attributes{{"lse", Sym(1)}} : ir::Attributes{});
  if (!lse) return {both, std::nullopt};
  return apart_from_lse(both);
}

std::vector<Value> attention_gradients(const RuledAttention& attention, const Attended& attended) {
  const std::vector<Value> given{attention.query, attention.key, attention.value};
  std::vector<Value> operands = with_equal_batches(given);
  const DType dtype = math_type(given[0].dtype());
  // What the softmax takes off the cotangent of each weight in a row.
  Value shift = reduce(Op::add, widen(attended.output) * widen(attended.of_output), {-1}, true);
  const auto as_column = [&](Value x) { return reshape(cast(x, dtype), shift.shape()); };
  if (attended.of_lse) shift = shift - as_column(*attended.of_lse);
  const Value lse = as_column(attended.lse);
  const Value finite_lse = where(equal(lse, no_score(lse)), like(lse, 0.0), lse);
  operands.insert(operands.end(), {attended.of_output, finite_lse, shift});
  const Value stack = add_ruled(Op::attention_backward, attention, operands, {{"parts", Sym(1)}});

  std::vector<Value> results;
  for (Sym start = 0; const Value& x : given) {
    const Value own = slice(slice(stack, -2, start, x.size(-2)), -1, 0, x.size(-1));
    start += x.size(-2);
    // Heads and batches that share an operand add up their gradients before those are rounded.
    const Value wide = alias(widen(x));
    results.push_back(cast(
        gradients({with_equal_batches({stack, wide}).back()}, {own}, {wide}).front(), x.dtype()));
  }
  results.push_back(pull_back_to_scores(*stack.node, stack.node->operands).of_changed);
  return results;
}

Value with_whole_scores(const ir::Node& node, const std::vector<Value>& operands) {
  return node.op == Op::flex_attention ? whole_forward(node, operands)
                                       : whole_backward(node, operands);
}

}  // namespace tilestitch::ops
