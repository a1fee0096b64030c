#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// Finds softmax(scale * a b, masked) v.
class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Graph& graph) : uses_(graph.value_count()) {
    for (const Value& output : graph.outputs) ++uses_[output.id()];
    for (const auto& node : graph.nodes()) {
      for (const Value& operand : node->operands) ++uses_[operand.id()];
    }
  }

  std::optional<Value> as_attention(const Node& second, const Rewriter& images) const {
    if (second.op != Op::matmul) return std::nullopt;
    const Value softmax = reshaped(second.operands[0]);
    if (softmax.node == nullptr || softmax.op() != Op::softmax ||
        softmax.node->integer("axis") != softmax.rank() - 1)
      return std::nullopt;
    const Value scores = reshaped(softmax.node->operands[0]);
    if (scores.node == nullptr) return std::nullopt;
    const Masked masked = without_mask(scores);
    auto [product, scale] = without_scale(masked.scores);
    const Value first = reshaped(product);
    const Value weights = second.operands[0];
    if (first.node == nullptr || first.op() != Op::matmul || first.type() != weights.type() ||
        softmax.size(-1) != weights.size(-1) || second.graph->depends_on_data(weights.size(-1))) {
      return std::nullopt;
    }
    std::vector operands{unscaled(first.node->operands[0], scale, images),
                         ops::transpose(unscaled(first.node->operands[1], scale, images), -1, -2),
                         images[second.operands[1]]};
    Attributes attributes{{"scale", scale}};
    if (!softmax.node->has("safe")) attributes["strict"] = Sym(1);
    if (masked.mask) operands.push_back(ops::reshape(mask_of(masked, images), weights.shape()));
    if (masked.fill) attributes["replaces"] = Sym(1);
    return operands[0].graph().add(Op::attention, operands, attributes);
  }

 private:
  struct Masked {
    Value scores;
    std::optional<Value> mask{};  ///< Added, or else the condition of a select.
    std::optional<Number> fill{};
    bool true_fills = false;
  };

  bool is_private(Value value) const { return uses_[value.id()] == 1; }

  /// The value under reshapes, or nothing if anything else uses it or one of them.
  Value reshaped(Value value) const {
    if (!is_private(value)) return {};
    while (value.op() == Op::reshape) {
      value = value.node->operands[0];
      if (!is_private(value)) return {};
    }
    return value;
  }

  /// Through reshapes and scaling.
  static bool leads_to_product(Value value) {
    while (value.op() == Op::reshape || value.op() == Op::mul || value.op() == Op::div)
      value = value.node->operands[scaled_side(value)];
    return value.op() == Op::matmul;
  }

  static int scaled_side(Value value) {
    return value.op() == Op::mul && ops::as_literal(value.node->operands[0]) ? 1 : 0;
  }

  static Masked without_mask(Value scores) {
    const std::vector<Value>& operands = scores.node->operands;
    if (scores.op() == Op::add) {
      const int side = leads_to_product(operands[0]) ? 0 : 1;
      return {operands[side], operands[1 - side]};
    }
    if (scores.op() != Op::select) return {scores};
    for (const int side : {1, 2}) {
      const auto fill = ops::as_literal(operands[side]);
      if (fill && !std::isnan(as_double(*fill)))
        return {operands[3 - side], operands[0], fill, side == 1};
    }
    return {scores};
  }

  std::pair<Value, double> without_scale(Value scores) const {
    const bool scales = scores.op() == Op::mul || scores.op() == Op::div;
    const auto factor =
        scales ? ops::as_literal(scores.node->operands[1 - scaled_side(scores)]) : std::nullopt;
    if (!factor || !is_private(scores)) return {scores, 1};
    const double number = as_double(*factor);
    const double scale = scores.op() == Op::mul ? number : 1 / number;
    // Kernels scale the queries, which a large factor could overflow.
    return scale > 0 && scale <= 1 ? std::pair(scores.node->operands[scaled_side(scores)], scale)
                                   : std::pair(scores, 1.0);
  }

  /// The image of the queries or the keys. If they were scaled, that moves into `scale`.
  Value unscaled(Value factor, double& scale, const Rewriter& images) const {
    const Value source = base_of(factor);
    const auto [plain, share] = without_scale(source);
    if (plain == source) return images[factor];
    scale *= share;
    return ops::seen_through(views_over_base(factor), images[plain]);
  }

  static Value mask_of(const Masked& masked, const Rewriter& images) {
    const Value mask = images[masked.mask.value_or(Value{})];
    if (!masked.fill) return mask;
    const Value fill = ops::literal(mask.graph(), *masked.fill, masked.scores.dtype());
    const Value keep = ops::like(fill, std::numeric_limits<double>::quiet_NaN());
    return masked.true_fills ? ops::where(mask, fill, keep) : ops::where(mask, keep, fill);
  }

  std::vector<int> uses_;
};

/// Whether each run of `group` matrices along the last batch axis is one matrix, repeated.
bool repeats_in_groups(Value matrices, std::int64_t group) {
  Shape index = index_variables("i", matrices.shape());
  const Sym member = Sym::index("member", group);
  index.end()[-3] = Sym::index("group", floor_div(matrices.size(-3), group)) * group + member;
  for (; matrices.node->family() == Family::view; matrices = matrices.node->operands[0]) {
    index = operand_index(*matrices.node, index);
  }
  return std::ranges::none_of(index, [&](const Sym& entry) { return entry.depends_on(member); });
}

std::optional<Value> fold_group(const Node& node, std::vector<Value> operands) {
  const Value result = node.value();
  if (node.op != Op::attention || node.has("causal") || result.rank() < 3 || result.size(-2) != 1 ||
      !result.size(-3).is_constant()) {
    return std::nullopt;
  }
  const std::int64_t heads = result.size(-3).constant();
  constexpr std::int64_t kLargestGroup = 64;  // It bounds the search.
  for (std::int64_t group = std::min(heads, kLargestGroup); group > 1; --group) {
    if (heads % group != 0 || !repeats_in_groups(operands[1], group) ||
        !repeats_in_groups(operands[2], group)) {
      continue;
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Shape shape = operands[i].shape();
      shape.end()[-3] = heads / group;
      shape.end()[-2] = group;
      operands[i] = i == 1 || i == 2 ? ops::slice(operands[i], -3, 0, heads / group, group)
                                     : ops::reshape(operands[i], shape);
    }
    return ops::reshape(operands[0].graph().add(Op::attention, operands, node.attributes),
                        result.shape());
  }
  return std::nullopt;
}

}  // namespace

Graph find_attention(const Graph& graph) {
  const AttentionMatcher matcher(graph);
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    rewriter.target().origin = node->origin;
    const auto attention = matcher.as_attention(*node, rewriter);
    attention ? rewriter.replace(node->value(), *attention) : rewriter.clone(*node);
  }
  return rewrite(rewriter.finish(), fold_group);
}

}  // namespace tilestitch::ir
