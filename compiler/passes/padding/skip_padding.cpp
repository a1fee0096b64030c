#include "compiler/passes/padding/skip_padding.h"

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "compiler/ops/views.h"
#include "compiler/passes/padding/loose_attention.h"
#include "compiler/passes/padding/packing.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace padding {
namespace {

/// Rewrites an encoder, and whatever leads to it token by token, to compute on packed tokens.
class Packer {
 public:
  Packer(const Graph& graph, const Encoder& encoder)
      : graph_(graph), encoder_(encoder), images_(graph), packing_(encoder, with_early_nodes()) {}

  Graph run() {
    for (const auto& node : graph_.nodes()) {
      if (encoder_.late.contains(node.get())) add_late(*node);
    }
    std::vector<Value> outputs = graph_.outputs;
    for (Value& output : outputs) output = as_result(output);
    Graph result = images_.finish();
    result.outputs = std::move(outputs);
    return result;
  }

 private:
  struct Packed {
    TokenLayout layout;
    Value value;
    bool is_computed = true;  ///< Or else it is picked from a padded value.
  };

  /// They go first, because any of them may be a mask, or the weights of a pooling.
  Rewriter& with_early_nodes() {
    for (const auto& node : graph_.nodes()) {
      if (!encoder_.late.contains(node.get())) images_.clone(*node);
    }
    return images_;
  }

  void add_late(const Node& node) {
    const bool is_ours = !node.is_step() && encoder_.has(node.value());
    if (is_ours) {
      const TokenLayout& layout = encoder_.layouts.at(node.first_id);
      const Value image =
          node.op == Op::attention ? attend(node, layout) : compute(node, layout, 0);
      packed_.emplace(node.first_id, Packed{layout, image});
    }
    if (is_ours && !encoder_.gated.contains(&node)) return;
    images_.target().origin = node.origin;
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = padded(operand);
    images_.clone(node, operands);
  }

  Value padded(Value value) {
    if (!encoder_.has(value) || encoder_.gated.contains(value.node)) return images_[value];
    const Packed& it = packed_.find(value.id())->second;
    return packing_.unpack(it.value, value.shape(), it.layout);
  }

  Value as_result(Value output) {
    const Node& node = *output.node;
    const Value value = node.op == Op::copy ? node.operands[0] : output;
    const auto found = packed_.find(value.id());
    if (found == packed_.end() || !(encoder_.has(value) || is_embedding(found->second)))
      return images_[output];
    Graph& target = images_.target();
    target.origin = value.node->origin;
    const Value result =
        packing_.as_result(found->second.value, value.shape(), found->second.layout);
    return value == output ? result : target.add(Op::copy, {result}, node.attributes);
  }

  /// What precedes the first attention is a hidden state too, unlike a mask or an index.
  bool is_embedding(const Packed& it) const {
    return it.is_computed && is_float(it.value.dtype()) &&
           base_of(it.value).node->family() != Family::source &&
           element_count(base_of(it.value).shape()) != packing_.tokens();
  }

  Value packed(Value value, const TokenLayout& layout, int depth) {
    constexpr int kDeepest = 256;  // Bounds the recursion. What lies beyond stays padded.
    for (auto [it, end] = packed_.equal_range(value.id()); it != end; ++it) {
      if (it->second.layout == layout) return it->second.value;
    }
    Packed image{layout, {}, false};
    if (std::ranges::all_of(layout, std::bind_front(repeats_along, value))) {
      image.value = ops::expand(images_[value.node->operands[0]], shape_of(value, layout));
    } else if (!encoder_.late.contains(value.node) && depth < kDeepest &&
               layout_of_operands(*value.node, layout)) {
      image = {layout, compute(*value.node, layout, depth + 1)};
    } else {
      images_.target().origin = value.node->origin;
      image.value = packing_.pack(images_[value], layout);
    }
    return packed_.emplace(value.id(), image)->second.value;
  }

  Shape shape_of(Value value, const TokenLayout& layout) const {
    return packed_shape(value.shape(), layout, packing_.tokens());
  }

  Value attend(const Node& node, const TokenLayout& layout) {
    std::vector<Value> operands(node.operands.begin(), node.operands.begin() + 3);
    for (Value& operand : operands) operand = packed(operand, layout, 0);
    images_.target().origin = node.origin;
    return packing_.attend(node, operands);
  }

  /// The node on packed operands, whose axes are all one further on.
  Value compute(const Node& node, const TokenLayout& layout, int depth) {
    const TokenLayout below = layout_of_operands(node, layout).value();
    std::vector<Value> operands;
    if (node.op == Op::gather) operands.push_back(images_[node.operands[0]]);
    for (const Value& it : token_operands(node)) operands.push_back(packed(it, below, depth));
    Graph& target = images_.target();
    target.origin = node.origin;
    const Shape shape = shape_of(node.value(), layout);
    if (node.op == Op::copy) return operands[0];
    if (node.op == Op::matmul) return ops::reshape(multiply(node, operands[0]), shape);

    Attributes attributes = node.attributes;
    if (node.has("axis")) attributes["axis"] = node.get<Sym>("axis") + 1;
    if (node.has("axes")) {
      Axes axes = node.integers("axes");
      for (std::int64_t& axis : axes) ++axis;
      attributes["axes"] = to_shape(axes);
      axes.insert(axes.begin(), 0);
      if (node.op == Op::permute) return reordered(operands[0], axes);
    }
    if (node.op == Op::slice) {
      attributes["starts"] = concatenated({0}, node.get<Shape>("starts"));
      attributes["steps"] = concatenated({1}, node.get<Shape>("steps"));
    }
    return target.add(node.op, operands, attributes, {node.type().dtype, shape});
  }

  Value multiply(const Node& product, Value left) {
    const Value right = images_[repeated_matrix(product.operands[1]).value()];
    const Sym rows = element_count(take(left.shape(), all_axes(left.rank() - 1)));
    return left.graph().add(Op::matmul,
                            {ops::reshape(left, {rows, left.size(-1)}),
                             ops::reshape(right, {right.size(-2), right.size(-1)})},
                            product.attributes);
  }

  const Graph& graph_;
  const Encoder& encoder_;
  Rewriter images_;
  Packing packing_;
  std::multimap<int, Packed> packed_;  ///< By id. An early value may be read in several layouts.
};

Graph tidied(const Graph& graph) {
  return remove_dead_code(merge_common_subexpressions(simplify(graph)));
}

Unpadded left_alone(const Graph& graph, const Obstacle& obstacle) {
  PaddingNote note{"padding is not skipped: " + obstacle.reason};
  if (obstacle.node != nullptr && obstacle.node->origin) note.culprits = {*obstacle.node->origin};
  return {remove_dead_code(graph), note};
}

}  // namespace
}  // namespace padding

std::string to_string(const PaddingNote& note) {
  return note.culprits.empty() ? note.text
                               : fmt::format("{}, at {}", note.text, join(note.culprits));
}

Unpadded skip_padding(const Graph& graph, const Target& target) {
  using padding::left_alone;
  using padding::tidied;
  if (!backend_of(target).uses_threads)
    return left_alone(graph, {"only a CPU has attention over packed sequences"});
  if (std::ranges::any_of(graph.inputs(), [](Value it) { return it.node->has("training"); }))
    return left_alone(graph, {"the graph is for training; call it under torch.no_grad()"});

  Graph result = tidied(padding::find_loose_attention(graph));
  std::size_t attentions = 0;
  while (true) {
    const auto found = padding::find_encoder(result);
    if (const auto* obstacle = std::get_if<padding::Obstacle>(&found))
      return left_alone(graph, *obstacle);
    const auto* encoder = std::get_if<padding::Encoder>(&found);
    if (encoder == nullptr) break;
    attentions += encoder->attentions.size();
    result = tidied(padding::Packer(result, *encoder).run());
  }
  if (attentions == 0)
    return left_alone(graph, {"no attention was found with a mask that depends on the inputs"});
  return {std::move(result),
          {fmt::format("padding is skipped, in and around {} attention(s)", attentions)}};
}

}  // namespace tilestitch::ir
