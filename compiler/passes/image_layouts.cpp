#include "compiler/passes/image_layouts.h"

#include <algorithm>

#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "runtime/backend.h"

namespace tilestitch::ir {
namespace {

/// Fewer channels, or fewer places in a row, leave too much of a vector idle.
constexpr std::int64_t kFewestLanes = 16;

Value without_padding(Value value) {
  while (const auto inside = ops::inside_padding(value)) value = *inside;
  return value;
}

bool lies_channels_last(Value image) {
  return image.rank() > 2 && image.size(1) != 1 && innermost_axis(image) == 1;
}

/// Whether it is an image that came with its channels last, or may be a convolution, pooling or
/// resizing.
bool is_about_images(const Node& node) {
  if (node.op == Op::input) return node.value().rank() > 3 && lies_channels_last(node.value());
  const bool resizes = node.op == Op::gather && node.value().rank() > 3 &&
                       node.value().rank() == node.operands[0].rank();
  return resizes || node.op == Op::convolution || is_windows(node);
}

std::int64_t places_in_row(const Node& node) {
  return node.value().size(-1).evaluate(node.graph->symbols);
}

/// Whether a convolution would gain less from having its channels last than two transpositions
/// cost.
bool does_well_with_channels_first(const Node& convolution, const PassOptions& options) {
  const Value weight = convolution.operands[1];
  const Shape& shape = convolution.type().shape;
  const auto typical = [&](const Sym& it) { return it.evaluate(convolution.graph->symbols); };
  if (lies_channels_last(convolution.operands[0]) || options.precision != Precision::full ||
      weight.op() != Op::input ||
      typical(element_count({shape.begin() + 2, shape.end()})) < 2 * kFewestLanes)
    return false;
  const std::int64_t outputs = typical(weight.size(0)) / convolution.integer("groups");
  const std::int64_t inputs = typical(weight.size(1));
  const std::int64_t depth =
      typical(element_count({weight.shape().begin() + 1, weight.shape().end()}));
  if (depth == inputs || 2 * outputs < kFewestLanes) return true;
  // Winograd's algorithm and packed weights are for channels last.
  if (places_in_row(convolution) < kFewestLanes || (options.freezes && inputs > kFewestLanes))
    return false;
  // In moves of one element, for each place. Vectors gather neighbours several at a time.
  const auto& steps = convolution.get<Shape>("steps");
  const std::int64_t gathering = depth * std::min<std::int64_t>(typical(steps.back()), 3) / 3;
  return gathering <= inputs * typical(element_count(steps)) + outputs;
}

/// The places in a row with which windows do as well with their channels first.
std::int64_t narrowest_row(const Node& windows, bool is_alone) {
  // Vectors that are mostly empty cost less than two transpositions that nothing else shares.
  constexpr std::int64_t kNarrowestAlone = 6;
  if (is_alone) return kNarrowestAlone;
  // Where windows overlap, a vector of neighbouring places also loads each pixel several times.
  return outgrows_operand(windows.value()) ? kFewestLanes : kFewestLanes / 2;
}

/// The image that should have its channels last for this node's sake. The node `is_alone` if no
/// other is about images.
std::optional<Value> image_to_turn(const Node& node, bool is_alone) {
  const auto only_if = [](bool holds, Value it) {
    return holds ? std::optional(it) : std::nullopt;
  };
  if (node.op == Op::input) return only_if(lies_channels_last(node.value()), node.value());
  if (node.op == Op::convolution) {  // Padding after the transposition costs no copy.
    const Value image = without_padding(node.operands[0]);
    return only_if(provably_at_most(kFewestLanes, image.size(1)), image);
  }
  const bool permutes = node.op == Op::permute;
  const Node& windows = permutes ? *node.operands[0].node : node;
  if (!is_windows(windows)) {
    // A backward pass gets its saved images through a permutation.
    const bool may_be_image = permutes && (node.value().rank() > 3 || windows.op == Op::input);
    return only_if(may_be_image && lies_channels_last(node.value()), node.value());
  }
  const Value image = without_padding(windows.operands[0]);
  if (image.rank() != std::ssize(windows.integers("steps")) + 2) return std::nullopt;
  // A filter's gradient permutes the windows, so that the channels become columns.
  if (permutes) return only_if(node.integers("axes").back() == 1, image);
  const bool gains =
      lies_channels_last(image) || places_in_row(node) < narrowest_row(node, is_alone);
  return only_if(gains && provably_at_most(kFewestLanes, image.size(1)), image);
}

}  // namespace

std::int64_t innermost_axis(Value value) {
  const auto is_spread = [](Value it) { return it.op() == Op::broadcast; };
  while (value.op() == Op::concat || value.op() == Op::slice ||
         value.node->family() == Family::elementwise) {
    const auto source = std::ranges::find_if_not(value.node->operands, is_spread);
    if (source == value.node->operands.end()) break;
    value = *source;
  }
  Axes axes = all_axes(value.rank());
  std::erase_if(axes, [&](std::int64_t axis) { return value.size(axis) == 1; });
  if (axes.empty()) return value.rank() - 1;
  if (value.op() == Op::permute) {
    const Axes order = value.node->integers("axes");
    return std::ranges::find(order, innermost_axis(value.node->operands[0])) - order.begin();
  }
  if (value.op() != Op::input) return axes.back();
  return std::ranges::min(axes, {}, [&](std::int64_t axis) {
    return value.node->get<Shape>("strides")[axis].evaluate(value.graph().symbols);
  });
}

std::vector<bool> find_images(const Graph& graph) {
  std::vector<bool> is_image(graph.value_count());
  if (std::ranges::none_of(graph.nodes(), [](const auto& it) { return is_about_images(*it); }))
    return is_image;
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto runs_at_call = [&](const auto& it) {
    return !it->is_step() && known[it->first_id] == BindingTime::at_call;
  };
  const bool is_alone = std::ranges::count_if(graph.nodes(), [&](const auto& it) {
                          return runs_at_call(it) && is_about_images(*it);
                        }) == 1;
  for (const auto& node : graph.nodes()) {
    if (!runs_at_call(node)) continue;
    if (const auto image = image_to_turn(*node, is_alone)) is_image[image->id()] = true;
  }
  return is_image;
}

std::vector<bool> find_channels_last_products(const Graph& graph, const PassOptions& options,
                                              const Target& target) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  const auto is_product = [](const auto& it) {
    return it->op == Op::convolution && it->value().size(1) != it->template get<Sym>("groups");
  };
  const bool is_alone = std::ranges::count_if(graph.nodes(), is_product) == 1 &&
                        backend_of(target).passes.gathers_operands;
  std::vector<bool> found(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!is_product(node)) continue;  // A step may have no value, and so no place here.
    found[node->first_id] = known[node->operands[0].id()] == BindingTime::at_call &&
                            !(is_alone && does_well_with_channels_first(*node, options));
  }
  return found;
}

}  // namespace tilestitch::ir
