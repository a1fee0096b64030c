#include <algorithm>
#include <limits>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"
#include "compiler/ops/winograd.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// With fewer, Winograd's transforms or its larger weights cost more than it saves.
constexpr std::int64_t kFewestChannels = 32;
constexpr std::int64_t kFewestTiles = 12;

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
  return value.op() == op ? under_all(op, value.node->operands[0]) : value;
}

class Turner {
 public:
  Turner(const Graph& graph, bool freezes)
      : rewriter_(graph),
        freezes_(freezes),
        known_(find_known(graph)),
        turned_(graph.value_count()) {
    for (const auto& node : graph.nodes()) {
      rewriter_.target().origin = node->origin;
      const auto turned = node->is_step() ? std::nullopt : turn(*node);
      if (!turned) {
        rewriter_.clone(*node);
        continue;
      }
      rewriter_.replace(node->value(), ops::permute(turned->value, inverse_of(turned->order)));
      if (!std::ranges::is_sorted(turned->order)) turned_[node->first_id] = turned;
    }
  }

  Graph finish() { return rewriter_.finish(); }

 private:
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
    const Sym place =
        flatten_index(take(operand_index(node, index), source.order), source.value.shape());
    Shape strides;
    for (const Sym& variable : index) {
      const auto stride = variable == 0 ? 0 : place.stride_along(variable);
      if (!stride || !stride->is_constant()) return std::nullopt;
      strides.push_back(*stride);
    }
    Axes order = all_axes(std::ssize(shape));
    std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t axis) {
      return shape[axis] == 1 ? std::numeric_limits<std::int64_t>::max() : strides[axis].constant();
    });
    if (node.op != Op::strided)
      return Turned{ops::reshape(source.value, take(shape, order)), order};
    const Sym offset = place - offset_at(index, strides);
    return Turned{ops::strided(source.value, take(shape, order), take(strides, order), offset),
                  order};
  }

  /// Knows it by what ops::convolution() makes of one with a single group.
  std::optional<Turned> convolution(const Node& product) const {
    const Value windows = under_all(Op::reshape, product.operands[1]);
    const Value weights = under_all(Op::broadcast, product.operands[0]);
    if (windows.op() != Op::strided || !windows.node->has("dilation") ||
        known_[weights.id()] != Known::with_weights || known_[windows.id()] != Known::at_call ||
        weights.rank() != 4 || product.value().size(1) != 1) {
      return std::nullopt;
    }
    const Value padded = windows.node->operands[0];
    const auto axes = std::ssize(windows.node->integers("steps"));
    const Shape window(windows.shape().end() - 2 * axes, windows.shape().end() - axes);
    const Shape places(windows.shape().end() - axes, windows.shape().end());
    const Sym& batch = product.value().size(0);
    const Sym& outputs = weights.size(-2);
    if (padded.rank() != axes + 2 || padded.size(0) != batch || weights.size(0) != 1 ||
        product.value().size(-1) != element_count(places) ||
        !element_count(take(padded.shape(), all_axes(axes + 2, {0}))).is_constant()) {
      return std::nullopt;
    }
    Axes order = all_axes(axes + 2, {1});
    order.push_back(1);
    const Value x = in_order(padded, order);
    order.erase(order.begin());
    order.push_back(0);
    const Value weight = ops::permute(
        ops::reshape(rewriter_[weights], concatenated({outputs, padded.size(1)}, window)), order);
    const Value result = convolve(*windows.node, x, weight, places);
    return Turned{ops::reshape(result, {batch, 1, element_count(places), outputs}), {0, 1, 3, 2}};
  }

  /// x is [batch, ..., channels], and the weight [window..., channels, outputs].
  Value convolve(const Node& windows, Value x, Value weight, const Shape& places) const {
    const auto& steps = windows.get<Shape>("steps");
    const auto& dilation = windows.get<Shape>("dilation");
    const Shape window(weight.shape().begin(), weight.shape().end() - 2);
    const Sym& channels = x.size(-1);
    const Sym rows = x.size(0) * element_count(places);
    if (freezes_ && window == Shape{3, 3} && steps == Shape{1, 1} && dilation == steps &&
        x.dtype() == DType::f32 &&
        provably_at_most(kFewestChannels, min(channels, weight.size(-1))) &&
        rows.evaluate(x.graph().symbols) >=
            kFewestTiles * ops::kWinogradTile * ops::kWinogradTile) {
      return ops::winograd_convolution(x, weight);
    }
    // Unless the weights are reordered once, the smaller operand follows the order of the other.
    const bool follows_weights = !freezes_ && element_count(window) != 1 &&
                                 rows.evaluate(x.graph().symbols) < weight.size(-1).constant();
    if (element_count(window) != 1 || element_count(x.shape()) != rows * channels ||
        element_count(steps) != 1) {
      const Shape dense = contiguous_strides(x.shape());
      Shape strides{dense[0]};
      for (const Shape& factors : {steps, dilation}) {
        for (std::size_t i = 0; i < factors.size(); ++i)
          strides.push_back(dense[i + 1] * factors[i]);
      }
      Shape shape = concatenated(concatenated({x.size(0)}, places), window);
      if (!follows_weights && strides.back() == channels) {  // A window's row is one run.
        shape.back() = shape.back() * channels;
        strides.back() = 1;
      } else {
        shape.push_back(channels);
        strides.push_back(1);
      }
      x = ops::strided(x, shape, strides, 0);
    }
    if (follows_weights) {
      const auto channels_first = [&](Value it, std::int64_t from, std::int64_t to) {
        Axes order = all_axes(it.rank(), {from});
        order.insert(order.begin() + to, from);
        return ops::permute(it, order);
      };
      x = channels_first(x, x.rank() - 1, x.rank() - 1 - std::ssize(window));
      weight = channels_first(weight, weight.rank() - 2, 0);
    }
    const Sym depth = element_count(window) * channels;
    return ops::matmul(ops::reshape(x, {rows, depth}),
                       ops::reshape(weight, {depth, weight.size(-1)}));
  }

  Rewriter rewriter_;
  bool freezes_;
  std::vector<Known> known_;
  std::vector<std::optional<Turned>> turned_;  ///< By the old value's id.
};

}  // namespace

Graph put_channels_last(const Graph& graph, bool freezes) {
  return simplify(Turner(graph, freezes).finish());
}

}  // namespace tilestitch::ir
