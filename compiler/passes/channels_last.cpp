#include <algorithm>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/channels_last.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// Fewer channels do not fill a vector.
constexpr std::int64_t kFewestChannels = 16;

/// A value with its axes in another order: axis i of `value` is axis order[i] of the original.
struct Turned {
  Value value;
  Axes order;
};

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Value under_all(Op op, Value value) {
  while (value.op() == op) value = value.node->operands[0];
  return value;
}

Axes with_channels_last(Value image) {
  Axes order = all_axes(image.rank(), {1});
  order.push_back(1);
  return order;
}

bool is_windows(const Node& node) { return node.op == Op::strided && node.has("dilation"); }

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

/// By id, the images to turn for the sake of pooling or a depthwise convolution. In training, the
/// convolutions around them keep channels first, and so none is.
std::vector<bool> find_images(const Graph& graph, const std::vector<Known>& known) {
  std::vector<bool> is_image(graph.value_count());
  const auto multiplies = [](const auto& node) { return node->op == Op::matmul; };
  if (std::ranges::count(known, Known::with_weights) == 0 &&
      std::ranges::any_of(graph.nodes(), multiplies)) {
    return is_image;
  }
  for (const auto& node : graph.nodes()) {
    if (!is_windows(*node) || known[node->first_id] != Known::at_call) continue;
    const Value image = without_padding(node->operands[0]);
    const bool has_channels = image.rank() == std::ssize(node->integers("steps")) + 2 &&
                              provably_at_most(kFewestChannels, image.size(1));
    if (has_channels) is_image[image.id()] = true;
  }
  return is_image;
}

class Turner {
 public:
  Turner(const Graph& graph, ops::Filters filters, bool takes_any_filters)
      : rewriter_(graph),
        filters_(filters),
        takes_any_filters_(takes_any_filters),
        known_(find_known(graph)),
        turned_(graph.value_count()) {
    const std::vector<bool> is_image = find_images(graph, known_);
    for (const auto& node : graph.nodes()) {
      add(*node);
      for (const Value& value : node->values()) {
        if (!is_image[value.id()] || turned_[value.id()]) continue;
        const Axes order = with_channels_last(value);
        turned_[value.id()] = Turned{in_order(value, order), order};
      }
    }
  }

  Graph finish() { return rewriter_.finish(); }

 private:
  void add(const Node& node) {
    rewriter_.target().origin = node.origin;
    const auto turned = node.is_step() ? std::nullopt : turn(node);
    if (!turned) return rewriter_.clone(node);
    rewriter_.replace(node.value(), ops::permute(turned->value, inverse_of(turned->order)));
    if (!std::ranges::is_sorted(turned->order)) turned_[node.first_id] = turned;
  }

  std::optional<Turned> turn(const Node& node) {
    if (node.op == Op::matmul) return convolution(node);
    const auto leader =
        std::ranges::find_if(node.operands, [&](Value it) { return turned_[it.id()].has_value(); });
    if (leader == node.operands.end()) return std::nullopt;
    const Turned source = turned_[leader->id()].value_or(Turned{});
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
    return Turned{rewriter_.target().add(node.op, operands, attributes, type), source.order};
  }

  Value in_order(Value old, const Axes& order) const {
    if (const auto& turned = turned_[old.id()]) {
      return ops::permute(turned->value,
                          evaluate(take(to_shape(inverse_of(turned->order)), order), {}));
    }
    if (old.op() != Op::broadcast) return ops::permute(rewriter_[old], order);
    return ops::expand(in_order(old.node->operands[0], order), take(old.shape(), order));
  }

  /// The same elements, with their axes sorted as they lie in the source.
  static std::optional<Turned> view(const Node& node, const Turned& source) {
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
      return Turned{ops::reshape(source.value, take(shape, order)), order};
    }
    const Sym offset = place - offset_at(index, strides);
    return Turned{ops::strided(source.value, take(shape, order), take(strides, order), offset),
                  order};
  }

  /// Knows it by what ops::convolution() makes of one.
  std::optional<Turned> convolution(const Node& product) const {
    const Value windows = under_all(Op::reshape, product.operands[1]);
    const Value weights = under_all(Op::broadcast, product.operands[0]);
    const bool are_weights = known_[weights.id()] == Known::with_weights;
    if (!is_windows(*windows.node) || !(are_weights || takes_any_filters_) ||
        known_[windows.id()] != Known::at_call || weights.rank() != 4) {
      return std::nullopt;
    }
    const Value padded = windows.node->operands[0];
    const auto axes = std::ssize(windows.node->integers("steps"));
    const Shape window(windows.shape().end() - 2 * axes, windows.shape().end() - axes);
    const Shape places(windows.shape().end() - axes, windows.shape().end());
    const Sym& batch = product.value().size(0);
    const Sym& groups = product.value().size(1);
    const Sym& outputs = weights.size(-2);
    if (padded.rank() != axes + 2 || padded.size(0) != batch || weights.size(0) != 1 ||
        weights.size(1) != groups || mod(padded.size(1), groups) != 0 ||
        weights.size(-1) * groups != padded.size(1) * element_count(window) ||
        product.value().size(-1) != element_count(places)) {
      return std::nullopt;
    }
    const Value weight =
        ops::reshape(rewriter_[weights],
                     concatenated({groups, outputs, floor_div(padded.size(1), groups)}, window));
    const Value result = ops::channels_last_convolution(
        in_order(padded, with_channels_last(padded)), weight, *windows.node, places, filters_);
    return Turned{ops::reshape(result, {batch, element_count(places), groups, outputs}),
                  {0, 3, 1, 2}};
  }

  Rewriter rewriter_;
  ops::Filters filters_;
  /// Those that are trained or given at the call too. A CPU does better to copy their windows.
  bool takes_any_filters_;
  std::vector<Known> known_;
  std::vector<std::optional<Turned>> turned_;  ///< By the old value's id.
};

}  // namespace

Graph put_channels_last(const Graph& graph, bool freezes, const Target& target) {
  const PassPolicy& policy = backend_of(target).passes;
  const auto frozen = policy.uses_winograd ? ops::Filters::transformed : ops::Filters::reordered;
  return simplify(
      Turner(graph, freezes ? frozen : ops::Filters::as_given, policy.convolves_any_filters)
          .finish());
}

}  // namespace tilestitch::ir
