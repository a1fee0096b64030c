#include "compiler/passes/padding/encoder.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace tilestitch::ir::padding {
namespace {

/// By id, whether a value depends on an input that is no weight.
std::vector<bool> find_variable(const Graph& graph) {
  std::vector<bool> is_variable(graph.value_count());
  for (const auto& node : graph.nodes()) {
    const bool varies =
        node->op == Op::input
            ? !node->has("weight")
            : std::ranges::any_of(node->operands, [&](Value it) { return is_variable[it.id()]; });
    for (const Value& result : node->values()) is_variable[result.id()] = varies;
  }
  return is_variable;
}

/// The first axis as the model has it. A product of batches merges that with the heads, and
/// PyTorch's attention puts an axis of size 1 before it if there are no heads.
Sym count_sequences(Value queries) {
  // Any scale of the queries follows the reshape.
  if (queries.op() == Op::mul || queries.op() == Op::div) queries = queries.node->operands[0];
  const Value source = queries.op() == Op::reshape ? queries.node->operands[0] : queries;
  const bool keeps_matrices = source.rank() > 2 && source.size(-1) == queries.size(-1) &&
                              source.size(-2) == queries.size(-2);
  const bool merges_heads = queries.rank() == 3 && source.rank() > 3;
  const bool lacks_heads = queries.size(0) == 1 && source.rank() == 3 && source.op() != Op::permute;
  if (keeps_matrices && (merges_heads || lacks_heads)) return source.size(0);
  return queries.rank() > 2 ? queries.size(0) : 1;
}

class Survey {
 public:
  Survey(const Node& first, const std::vector<bool>& is_variable)
      : first_(first),
        is_variable_(is_variable),
        encoder_{count_sequences(first.operands[0]), first.operands[0].size(-2)} {}

  std::variant<std::monostate, Encoder, Obstacle> run() {
    if (provably_at_most(encoder_.sequences * encoder_.length, 0) || encoder_.length == 1)
      return Obstacle{"attention has no more than one query for each sequence", &first_};
    for (const auto& node : first_.graph->nodes()) {
      if (!is_late(*node)) continue;
      encoder_.late.insert(node.get());
      has_late_step_ |= node->is_step();
      if (std::string reason = visit(*node); !reason.empty())
        return Obstacle{std::move(reason), node.get()};
    }
    return std::move(encoder_);
  }

 private:
  bool is_early(Value value) const { return !encoder_.late.contains(value.node); }

  /// By id, the values that this one is computed from token by token, that depend on the inputs,
  /// and that can differ at every token.
  std::set<int> sources_of(Value value, const TokenLayout& layout) const {
    std::set<int> sources;
    std::set<int> seen;
    for (std::vector open{std::pair(value, layout)}; !open.empty();) {
      const auto [next, tokens] = open.back();
      open.pop_back();
      if (!is_variable_[next.id()] || !seen.insert(next.id()).second) continue;
      const bool reads_input = next.op() == Op::gather && is_variable_[next.node->operands[0].id()];
      if (const auto below = layout_of_operands(*next.node, tokens); below && !reads_input) {
        for (const Value& operand : token_operands(*next.node)) open.emplace_back(operand, *below);
      } else if (std::ranges::none_of(tokens, std::bind_front(repeats_along, next))) {
        sources.insert(next.id());
      }
    }
    return sources;
  }

  bool is_self_attention(const Node& node, const TokenLayout& layout) const {
    if (&node != &first_) return encoder_.has(node.operands[0]) && encoder_.has(node.operands[1]);
    const std::set<int> sources = sources_of(node.operands[0], layout);
    return !sources.empty() && sources == sources_of(node.operands[1], layout);
  }

  bool is_late(const Node& node) const {
    // Steps keep their order, and one may have measured a size.
    bool follows_step = has_late_step_ && node.is_step();
    if (has_late_step_)
      node.for_each_size([&](const Sym& it) { follows_step |= node.graph->depends_on_data(it); });
    return &node == &first_ || follows_step ||
           !std::ranges::all_of(node.operands, [&](Value it) { return is_early(it); });
  }

  /// Gives the reason why the node needs every position, or nothing.
  std::string visit(const Node& node) {
    const auto is_ours = [&](Value it) { return encoder_.has(it); };
    if (&node != &first_ && std::ranges::none_of(node.operands, is_ours)) return "";
    if (node.op == Op::attention) return add_attention(node);
    if (add_token_wise(node) || add_picker(node) || add_gated_operands(node)) return "";
    if (node.is_step()) return "a step between kernels takes every position";
    const char* kind =
        node.op == Op::reduce ? "a sum or an extreme without the mask" : "an operator";
    return fmt::format("{} could carry hidden positions into other results", kind);
  }

  std::string add_attention(const Node& node) {
    const std::vector<Value>& operands = node.operands;
    if (node.has("lse")) return "attention keeps its statistics, as it does for training";
    if (operands.size() != 4) return "an attention has no mask, so it reads every position";
    const auto layout = attention_layout(node.type().shape, encoder_.sequences);
    const auto fits = [&](Value it) {
      return it.size(-2) == encoder_.length &&
             (!encoder_.has(it) || encoder_.layouts.at(it.id()) == layout);
    };
    if (!layout || !std::all_of(operands.begin(), operands.begin() + 3, fits) ||
        !is_self_attention(node, *layout))
      return "the queries of an attention may be another sequence than its keys";
    if (!is_early(operands[3])) return "a mask depends on the results of an earlier attention";
    encoder_.attentions.push_back(&node);
    encoder_.layouts[node.first_id] = *layout;
    return "";
  }

  bool add_token_wise(const Node& node) {
    const std::span<const Value> by_token = token_operands(node);
    const TokenLayout* common = nullptr;
    for (const Value& operand : node.operands) {
      if (!encoder_.has(operand)) continue;
      const TokenLayout& layout = encoder_.layouts.at(operand.id());
      const bool is_whole = &operand < by_token.data() || &operand > &by_token.back();
      if (is_whole || (common != nullptr && *common != layout)) return false;
      common = &layout;
    }
    const auto layout = common != nullptr ? layout_of_result(node, *common) : std::nullopt;
    if (layout) encoder_.layouts[node.first_id] = *layout;
    return layout.has_value();
  }

  bool add_picker(const Node& node) {
    if (node.op != Op::slice && node.op != Op::gather) return false;
    const Value source = node.operands[0];
    if (!encoder_.has(source)) return false;
    const TokenLayout& layout = encoder_.layouts.at(source.id());
    const auto fills_axis = [&](const Digit& it) { return source.size(it.axis) == it.extent; };
    const bool picks = node.op == Op::slice
                           ? fills_axis(layout[0]) && node.value().size(layout[0].axis) == 1
                           : std::ranges::all_of(layout, fills_axis) &&
                                 std::ranges::all_of(token_operands(node),
                                                     [&](Value it) { return is_early(it); }) &&
                                 element_count(node.type().shape) != element_count(source.shape());
    if (picks) encoder_.pickers.push_back(&node);
    return picks;
  }

  /// Whether all that the node reads of the encoder has passed through gates.
  bool add_gated_operands(const Node& reader) {
    for (std::vector<Value> open = reader.operands; !open.empty();) {
      const Value value = open.back();
      open.pop_back();
      if (!encoder_.has(value) || !encoder_.gated.insert(value.node).second) continue;
      if (value.op() == Op::attention) return false;
      if (const auto gate = as_gate(*value.node)) {
        encoder_.gates.push_back(*gate);
      } else {
        open.insert(open.end(), value.node->operands.begin(), value.node->operands.end());
      }
    }
    return true;
  }

  std::optional<Encoder::Gate> as_gate(const Node& node) const {
    const std::vector<Value>& operands = node.operands;
    const auto can_control = [&](Value it) {
      return is_early(it) && !sources_of(it, encoder_.layouts.at(node.first_id)).empty();
    };
    if (node.op == Op::mul) {
      const auto control = std::ranges::find_if(operands, can_control);
      if (control != operands.end()) return Encoder::Gate{&node, *control};
    }
    if (node.op == Op::select && encoder_.has(operands[1]) != encoder_.has(operands[2]) &&
        can_control(operands[0]))
      return Encoder::Gate{&node, operands[0], encoder_.has(operands[2])};
    return std::nullopt;
  }

  const Node& first_;
  const std::vector<bool>& is_variable_;
  Encoder encoder_;
  bool has_late_step_ = false;
};

}  // namespace

std::variant<std::monostate, Encoder, Obstacle> find_encoder(const Graph& graph) {
  const std::vector<bool> is_variable = find_variable(graph);
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::attention && node->operands.size() == 4 &&
        is_variable[node->operands[3].id()])
      return Survey(*node, is_variable).run();
  }
  return {};
}

}  // namespace tilestitch::ir::padding
