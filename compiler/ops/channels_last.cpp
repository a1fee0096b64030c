#include "compiler/ops/channels_last.h"

#include "compiler/ir/view_index.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/dequantized.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"
#include "compiler/ops/winograd.h"

namespace tilestitch::ops {
namespace {

/// [groups, batch, places..., window..., channels], or with the channels before the window.
Value windows_of(Value x, const ir::Node& convolution, bool has_channels_first) {
  const auto& groups = convolution.get<Sym>("groups");
  const Sym channels = groups == 1 ? x.size(-1) : convolution.operands[1].size(1);
  const Shape places = plane_of(convolution.value());
  Shape shape =
      concatenated(concatenated({groups, x.size(0)}, places), plane_of(convolution.operands[1]));
  // Each phase of a transposed convolution takes a slice, through which no run would be seen.
  Shape corner(x.rank(), 0);
  while (x.op() == Op::slice && x.node->get<Shape>("steps") == Shape(x.rank(), 1)) {
    corner = ir::operand_index(*x.node, corner);
    x = x.node->operands[0];
  }
  const Shape dense = contiguous_strides(x.shape());
  Shape strides{channels, dense[0]};
  for (const char* name : {"steps", "dilation"}) {
    const auto& factors = convolution.get<Shape>(name);
    for (std::size_t i = 0; i < factors.size(); ++i) strides.push_back(dense[i + 1] * factors[i]);
  }
  if (!has_channels_first && strides.back() == channels) {  // A window's row is one run.
    shape.back() = shape.back() * channels;
    strides.back() = 1;
  } else {
    const std::int64_t from_end = has_channels_first ? std::ssize(places) : 0;
    shape.insert(shape.end() - from_end, channels);
    strides.insert(strides.end() - from_end, 1);
  }
  return strided(x, shape, strides, offset_at(corner, dense));
}

/// A group takes a line or two from each pixel. If pixels are a high power of two apart, those
/// lines all compete for a few sets of the cache, so each pixel gets a line of padding.
Value spaced_apart(Value x, const Sym& step) {
  constexpr std::int64_t kCrowdedPeriod = 256;
  constexpr std::int64_t kLine = 16;
  if (mod(x.size(-1) * step, kCrowdedPeriod) != 0) return x;
  Shape after(x.rank(), 0);
  after.back() = kLine;
  return pad(x, Shape(x.rank(), 0), after, 0.0);
}

/// A window spans many pixels, so all those of an image share a scale.
Value quantized_convolution(const ir::Node& convolution, Value x, Value weight, Precision precision,
                            const Target& target) {
  const auto [integers, scales] = quantize(x, int8_engine(target)->left);
  const auto& groups = convolution.get<Sym>("groups");
  const Sym places = element_count(plane_of(convolution.value()));
  const Sym depth = element_count(plane_of(weight)) * floor_div(integers.size(-1), groups);
  const Value windows =
      reshape(windows_of(integers, convolution, false),
              concatenated(groups == 1 ? Shape{} : Shape{groups}, {x.size(0) * places, depth}));
  Axes order = all_axes(weight.rank(), {1});
  order.push_back(1);
  // Only a single matrix has panels of nibbles.
  const Quantized filters =
      weights_as_integers(permute(weight, order), groups == 1 ? precision : Precision::int8);
  Value product = quantized_matmul(windows, filters, target);
  if (groups != 1) product = transpose(product, 0, 1);
  return reshape(product, {x.size(0), places, weight.size(0)}) * reshape(scales, {x.size(0), 1, 1});
}

}  // namespace

bool quantizing_pays(const ir::Node& convolution) {
  const Value weight = convolution.operands[1];
  const Sym window = element_count(plane_of(weight));
  // One scale for all pixels needs the rotation, unless they are the colours of a picture. And it
  // would let the end of a sequence change its start.
  constexpr std::int64_t kMostColours = 4;
  const bool is_image =
      weight.rank() > 3 && (provably_at_most(ir::kHadamardBlock, weight.size(1)) ||
                            provably_at_most(weight.size(1), kMostColours));
  const Sym step = element_count(convolution.get<Shape>("steps"));
  const auto& groups = convolution.get<Sym>("groups");
  // The rotation must not mix the channels of two groups.
  const bool has_whole_blocks = groups == 1 || mod(weight.size(1), ir::kHadamardBlock) == 0;
  return is_image && weight.dtype() == DType::f32 && has_whole_blocks && window.is_constant() &&
         window.constant() > step.constant() &&
         quantizing_pays(window * weight.size(1), floor_div(weight.size(0), groups),
                         window.constant() / step.constant());
}

Value channels_last_convolution(const ir::Node& convolution, Value x, Value weight, Filters filters,
                                const Target& target) {
  if (filters >= Filters::int8) {
    const Precision precision = filters == Filters::int8 ? Precision::int8 : Precision::int4;
    return quantized_convolution(convolution, x, weight, precision, target);
  }
  const auto& groups = convolution.get<Sym>("groups");
  if (filters >= Filters::for_small_tiles) {
    return winograd_convolution(
        x, permute(reshape(weight, {groups, -1, weight.size(1), 3, 3}), {3, 4, 0, 2, 1}),
        filters == Filters::for_small_tiles ? kSmallWinogradTile : kLargeWinogradTile);
  }
  const auto& steps = convolution.get<Shape>("steps");
  const Sym outputs = floor_div(weight.size(0), groups);
  const Sym channels = weight.size(1);
  const Shape window = plane_of(weight);
  const Shape places = plane_of(convolution.value());
  const Sym rows = x.size(0) * element_count(places);
  const auto typical = [&](const Sym& size) { return size.evaluate(x.graph().symbols); };
  weight = reshape(weight, concatenated({groups, outputs, channels}, window));

  // Unless the weights are reordered once, the smaller operand follows the order of the other.
  constexpr std::int64_t kShortestRun = 16;
  constexpr std::int64_t kRowsThatHideReordering = 600;
  const bool follows_weights =
      element_count(window) != 1 &&
      ((filters == Filters::in_place && provably_at_most(kShortestRun, channels) &&
        typical(rows) < kRowsThatHideReordering) ||
       (filters <= Filters::as_given && typical(rows) < typical(outputs)));
  const bool is_pointwise = groups == 1 && element_count(window) == 1 &&
                            element_count(steps) == 1 &&
                            element_count(x.shape()) == rows * channels;
  // It costs no copy if the image is padded anyway.
  if (groups != 1 && convolution.operands[0].op() == Op::concat &&
      !is_stored_quantized(convolution.operands[1]))
    x = spaced_apart(x, steps.back());
  if (!is_pointwise) x = windows_of(x, convolution, follows_weights);
  Axes order = all_axes(weight.rank(), {1, 2});
  order.insert(follows_weights ? order.begin() + 1 : order.end(), 2);
  order.push_back(1);
  const Shape batch = groups == 1 ? Shape{} : Shape{groups};
  const Sym depth = element_count(window) * channels;
  const Value product =
      matmul(reshape(x, concatenated(batch, {rows, depth})),
             reshape(permute(weight, order), concatenated(batch, {depth, outputs})));
  return groups == 1 ? product : transpose(product, 0, 1);
}

}  // namespace tilestitch::ops
