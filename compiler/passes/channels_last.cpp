#include <algorithm>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/channels_last.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"
#include "compiler/ops/winograd.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// Fewer channels do not fill a vector.
constexpr std::int64_t kFewestChannels = 16;

/// A value with its axes in another order: axis i of `value` is axis order[i] of the original.
struct Permuted {
  Value value;
  Axes order;
};

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Axes with_channels_last(Value image) {
  Axes order = all_axes(image.rank(), {1});
  order.push_back(1);
  return order;
}

bool slides_windows(const Node& node) { return node.op == Op::convolution || is_windows(node); }

/// The image that padding surrounds.
Value without_padding(Value value) {
  const auto is_image = [](Value part) { return !ops::as_literal(part); };
  for (;;) {
    const std::vector<Value>& parts = value.node->operands;
    const bool pads = value.op() == Op::concat && std::ranges::count_if(parts, is_image) == 1;
    if (!pads && value.op() != Op::slice) return value;
    value = pads ? *std::ranges::find_if(parts, is_image) : parts[0];
  }
}

/// By id, the images to permute for the sake of pooling or a depthwise convolution. In training,
/// the convolutions around them keep channels first, and so none is.
std::vector<bool> find_images(const Graph& graph, const std::vector<BindingTime>& known) {
  std::vector<bool> is_image(graph.value_count());
  const auto multiplies = [](const auto& node) {
    return node->op == Op::matmul || node->op == Op::convolution;
  };
  if (std::ranges::count(known, BindingTime::with_weights) == 0 &&
      std::ranges::any_of(graph.nodes(), multiplies)) {
    return is_image;
  }
  for (const auto& node : graph.nodes()) {
    if (!slides_windows(*node) || known[node->first_id] != BindingTime::at_call) continue;
    const Value image = without_padding(node->operands[0]);
    const bool has_channels = image.rank() == std::ssize(node->integers("steps")) + 2 &&
                              provably_at_most(kFewestChannels, image.size(1));
    if (has_channels) is_image[image.id()] = true;
  }
  return is_image;
}

/// Gives each convolution its channels last, and lets what follows it take that order.
class LayoutPropagation {
 public:
  LayoutPropagation(const Graph& graph, const PassOptions& options, const Target& target)
      : rewriter_(graph),
        options_(options),
        target_(target),
        known_(find_binding_times(graph)),
        permuted_(graph.value_count()) {
    const std::vector<bool> is_image = find_images(graph, known_);
    for (const auto& node : graph.nodes()) {
      add(*node);
      for (const Value& value : node->values()) {
        if (!is_image[value.id()] || permuted_[value.id()]) continue;
        const Axes order = with_channels_last(value);
        permuted_[value.id()] = Permuted{in_order(value, order), order};
      }
    }
  }

  Graph finish() { return rewriter_.finish(); }

 private:
  void add(const Node& node) {
    rewriter_.target().origin = node.origin;
    const auto permuted = node.is_step() ? std::nullopt : permute_node(node);
    if (!permuted) return rewriter_.clone(node);
    rewriter_.replace(node.value(), ops::permute(permuted->value, inverse_of(permuted->order)));
    if (!std::ranges::is_sorted(permuted->order)) permuted_[node.first_id] = permuted;
  }

  std::optional<Permuted> permute_node(const Node& node) {
    if (node.op == Op::convolution) return convolution(node);
    if (node.op == Op::gather) return resampling(node);
    const auto leader = std::ranges::find_if(
        node.operands, [&](Value it) { return permuted_[it.id()].has_value(); });
    if (leader == node.operands.end()) return std::nullopt;
    const Permuted source = permuted_[leader->id()].value_or(Permuted{});
    if (node.op == Op::reshape || node.op == Op::strided || node.op == Op::permute)
      return view(node, source);

    const Shape back = to_shape(inverse_of(source.order));
    Attributes attributes = node.attributes;
    if (node.op == Op::concat) {
      attributes["axis"] = back[node.integer("axis")];
    } else if (node.op == Op::reduce) {
      Axes axes = evaluate(take(back, node.integers("axes")), {});
      std::ranges::sort(axes);
      attributes["axes"] = to_shape(axes);
    } else if (node.op == Op::slice) {
      for (const char* name : {"starts", "steps"})
        attributes[name] = take(node.get<Shape>(name), source.order);
    } else if (node.family() != Family::elementwise) {
      return std::nullopt;
    }
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = in_order(operand, source.order);
    const Type type{node.type().dtype, take(node.type().shape, source.order)};
    return Permuted{rewriter_.target().add(node.op, operands, attributes, type), source.order};
  }

  Value in_order(Value old, const Axes& order) const {
    if (const auto& permuted = permuted_[old.id()]) {
      return ops::permute(permuted->value,
                          evaluate(take(to_shape(inverse_of(permuted->order)), order), {}));
    }
    if (old.op() != Op::broadcast) return ops::permute(rewriter_[old], order);
    return ops::expand(in_order(old.node->operands[0], order), take(old.shape(), order));
  }

  /// The same elements, with their axes sorted as they lie in the source.
  static std::optional<Permuted> view(const Node& node, const Permuted& source) {
    const Shape& shape = node.type().shape;
    const Shape index = index_variables("v", shape);
    const Sym place = recombine(
        flatten_index(take(operand_index(node, index), source.order), source.value.shape()));
    Shape strides;
    for (const Sym& variable : index) {
      const auto stride = variable == 0 ? 0 : place.stride_along(variable);
      if (!stride) return std::nullopt;
      strides.push_back(*stride);
    }
    Axes order = all_axes(std::ssize(shape));
    std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t axis) {
      return shape[axis] == 1 ? std::numeric_limits<std::int64_t>::max()
                              : strides[axis].evaluate(node.graph->symbols);
    });
    if (node.op != Op::strided) {
      // The order came from typical sizes, and must hold for all.
      if (place != flatten_index(take(index, order), take(shape, order))) return std::nullopt;
      return Permuted{ops::reshape(source.value, take(shape, order)), order};
    }
    const Sym offset = place - offset_at(index, strides);
    return Permuted{ops::strided(source.value, take(shape, order), take(strides, order), offset),
                    order};
  }

  /// A gather that leaves the innermost axis as it is, as resizing an image does.
  std::optional<Permuted> resampling(const Node& gather) const {
    const auto& source = permuted_[gather.operands[0].id()];
    if (!source || gather.value().rank() != source->value.rank()) return std::nullopt;
    const Axes& order = source->order;
    const Value innermost = gather.operands[1 + order.back()];
    if (base_of(innermost).op() != Op::iota ||
        gather.value().size(order.back()) != source->value.size(-1))
      return std::nullopt;
    std::vector<Value> operands{source->value};
    for (const std::int64_t axis : order)
      operands.push_back(in_order(gather.operands[1 + axis], order));
    return Permuted{source->value.graph().add(Op::gather, operands, gather.attributes), order};
  }

  Permuted convolution(const Node& node) const {
    const Value x = node.operands[0];
    const Axes order = with_channels_last(x);
    const Value result = ops::channels_last_convolution(
        node, in_order(x, order), rewriter_[node.operands[1]], filters_for(node), target_);
    return {ops::reshape(result, take(node.type().shape, order)), order};
  }

  ops::Filters filters_for(const Node& convolution) const {
    const bool wants_integers =
        quantizes(options_.precision) || ops::is_stored_quantized(convolution.operands[1]);
    if (wants_integers && int8_engine(target_) && ops::quantizing_pays(convolution))
      return options_.precision == Precision::int4 ? ops::Filters::int4 : ops::Filters::int8;
    if (!options_.freezes) return ops::Filters::as_given;
    // Transformed filters would be floats.
    if (!backend_of(target_).passes.uses_winograd || ops::as_dequantized(convolution.operands[1]))
      return ops::Filters::reordered;
    switch (
        ops::best_winograd_tile(convolution, target_, float_engine(target_, options_.precision))) {
      case ops::kSmallWinogradTile: return ops::Filters::for_small_tiles;
      case ops::kLargeWinogradTile: return ops::Filters::for_large_tiles;
      default: return ops::Filters::reordered;
    }
  }

  Rewriter rewriter_;
  PassOptions options_;
  const Target& target_;
  std::vector<BindingTime> known_;
  std::vector<std::optional<Permuted>> permuted_;  ///< By the old value's id.
};

}  // namespace

std::vector<bool> find_channels_last_products(const Graph& graph, const Target& target) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  std::vector<bool> found(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->op != Op::convolution || node->value().size(1) == node->get<Sym>("groups")) continue;
    const Value weight = node->operands[1];
    found[node->first_id] = known[node->operands[0].id()] == BindingTime::at_call &&
                            (known[weight.id()] == BindingTime::with_weights ||
                             backend_of(target).passes.convolves_any_filters);
  }
  return found;
}

Graph put_channels_last(const Graph& graph, const PassOptions& options, const Target& target) {
  return simplify(LayoutPropagation(graph, options, target).finish());
}

}  // namespace tilestitch::ir
