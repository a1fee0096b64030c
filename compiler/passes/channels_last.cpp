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
#include "compiler/passes/image_layouts.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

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

/// Gives each convolution its channels last, and lets what follows it take that order.
class LayoutPropagation {
 public:
  LayoutPropagation(const Graph& graph, const PassOptions& options, const Target& target)
      : rewriter_(graph),
        options_(options),
        target_(target),
        known_(find_binding_times(graph)),
        permuted_(graph.value_count()) {
    const std::vector<bool> is_image = find_images(graph);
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
    if (node.op == Op::gather || node.op == Op::scatter) return resampling(node);
    const auto leader = std::ranges::find_if(
        node.operands, [&](Value it) { return permuted_[it.id()].has_value(); });
    if (leader == node.operands.end()) return std::nullopt;
    const Permuted source = permuted_[leader->id()].value_or(Permuted{});
    if (node.op == Op::reshape) return reshaped(node, source);
    if (node.op == Op::strided || node.op == Op::permute) return view(node, source);

    const Shape back = to_shape(inverse_of(source.order));
    Attributes attributes = node.attributes;
    if (node.op == Op::concat || node.op == Op::scan) {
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

  /// Axes that it joins may lie apart in the source, as the places and phases of a transposed
  /// convolution do. They are then brought together, and only the innermost axis keeps its place.
  std::optional<Permuted> reshaped(const Node& node, const Permuted& source) const {
    if (auto as_it_lies = view(node, source)) return as_it_lies;
    Axes order = all_axes(source.value.rank(), {source.order.back()});
    order.push_back(source.order.back());
    return view(node, {in_order(node.operands[0], order), order});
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
    // An axis of one element stays behind the axis before it, unless that is the innermost.
    Axes distances = evaluate(strides, node.graph->symbols);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) continue;
      distances[axis] = axis > 0 && distances[axis - 1] > 1
                            ? distances[axis - 1]
                            : std::numeric_limits<std::int64_t>::max();
    }
    std::ranges::stable_sort(order, std::greater{},
                             [&](std::int64_t axis) { return distances[axis]; });
    if (node.op != Op::strided) {
      // The order came from typical sizes, and must hold for all.
      if (place != flatten_index(take(index, order), take(shape, order))) return std::nullopt;
      return Permuted{ops::reshape(source.value, take(shape, order)), order};
    }
    const Sym offset = place - offset_at(index, strides);
    return Permuted{ops::strided(source.value, take(shape, order), take(strides, order), offset),
                    order};
  }

  /// A gather or scatter that leaves the innermost axis as it is, as resizing an image does, or the
  /// gradient of pooling.
  std::optional<Permuted> resampling(const Node& node) const {
    const Value image = node.operands[0];
    const auto indices = node.operands.end() - image.rank();
    const auto& source = permuted_[indices[-1].id()];
    if (!source || indices->rank() != image.rank() || (node.op == Op::scatter && !node.has("with")))
      return std::nullopt;
    const Axes& order = source->order;
    const Value innermost = indices[order.back()];
    if (base_of(innermost).op() != Op::iota ||
        innermost.size(order.back()) != image.size(order.back()))
      return std::nullopt;
    std::vector<Value> operands(node.operands.begin(), indices);
    for (const std::int64_t axis : order) operands.push_back(indices[axis]);
    for (Value& operand : operands) operand = in_order(operand, order);
    return Permuted{source->value.graph().add(node.op, operands, node.attributes), order};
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
    const bool is_weight = known_[convolution.operands[1].id()] == BindingTime::with_weights;
    if (is_weight && wants_integers && int8_engine(target_) && ops::quantizing_pays(convolution))
      return options_.precision == Precision::int4 ? ops::Filters::int4 : ops::Filters::int8;
    const Value weight = convolution.operands[1];
    if (!options_.freezes || !is_weight) {
      const bool stays = backend_of(target_).passes.gathers_operands && weight.op() == Op::input &&
                         options_.precision == Precision::full;
      if (!stays) return ops::Filters::as_given;
      return innermost_axis(weight) == 1 ? ops::Filters::reordered : ops::Filters::in_place;
    }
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

Graph put_channels_last(const Graph& graph, const PassOptions& options, const Target& target) {
  return simplify(LayoutPropagation(graph, options, target).finish());
}

}  // namespace tilestitch::ir
