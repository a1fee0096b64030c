// Operators on blocks and neighbourhoods of an image.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/sliding.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

bool has_depth_innermost(const Call& call) { return call.choice("mode", {"DCR", "CRD"}) == "DCR"; }

/// The size of each of `parts` equal parts.
Sym share_of(Call& call, const Sym& whole, const Sym& parts) {
  require(call, Guard::equal(mod(whole, parts), 0),
          fmt::format("the size {} must be a multiple of {}", whole, parts));
  return floor_div(whole, parts);
}

Operands depth_to_space(Call& call) {
  const Value x = call[0];
  expect_rank(x, 4, 4);
  const Sym side = positive_attribute(call, "blocksize");
  const Sym depth = share_of(call, x.size(1), side * side);
  const bool is_inner = has_depth_innermost(call);
  const Value blocks = call.builder().reshape(
      x, {x.size(0), is_inner ? side : depth, side, is_inner ? depth : side, x.size(2), x.size(3)});
  return {
      ops::reshape(ops::permute(blocks, is_inner ? Axes{0, 3, 4, 1, 5, 2} : Axes{0, 1, 4, 2, 5, 3}),
                   {x.size(0), depth, x.size(2) * side, x.size(3) * side})};
}

Operands space_to_depth(Call& call) {
  const Value x = call[0];
  expect_rank(x, 4, 4);
  const Sym side = positive_attribute(call, "blocksize");
  const Sym rows = share_of(call, x.size(2), side);
  const Sym columns = share_of(call, x.size(3), side);
  const Value whole = ops::slice(ops::slice(x, 2, 0, rows * side), 3, 0, columns * side);
  const Value blocks = ops::reshape(whole, {x.size(0), x.size(1), rows, side, columns, side});
  const Axes order = has_depth_innermost(call) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return {ops::reshape(ops::permute(blocks, order),
                       {x.size(0), x.size(1) * side * side, rows, columns})};
}

Operands center_crop_pad(Call& call) {
  const Value x = call[0];
  const Axes axes = axes_among(call.integers("axes", all_axes(x.rank())), x.rank());
  const Shape wanted = call.builder().shape_in(call[1]);
  if (wanted.size() != axes.size()) fail("it needs a size for each of {} axes", axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Sym added = wanted[i] - x.size(axes[i]);
    before[axes[i]] = floor_div(max(added, 0), 2) - floor_div(max(-added, 0), 2);
    after[axes[i]] = added - before[axes[i]];
  }
  return {ops::pad(x, before, after, 0.0)};
}

/// The adjoint of cutting an image into windows.
Operands columns_to_image(Call& call) {
  Builder& builder = call.builder();
  const Value columns = float_input(call, 0);
  expect_rank(columns, 3, 3);
  const Shape plane = builder.shape_in(call[1]);
  const Shape window = to_shape(builder.integers(call[2]));
  if (window.size() != plane.size()) fail("blocks of {} do not suit an image of {}", window, plane);
  const ops::Sliding sliding = stated_sliding(call, window);
  const Sym area = element_count(window);
  const Shape leading{columns.size(0), share_of(call, columns.size(1), area)};
  const Value blank =
      ops::alias(ops::expand(ops::like(columns, 0.0), concatenated(leading, plane)));
  const ops::Sliding counted = sliding.over(blank, window);
  const Value windows = ops::windows(blank, window, counted, 0.0);
  const Value given = builder.reshape(builder.with_size(columns, 2, element_count(counted.places)),
                                      windows.shape());
  return {ops::cast(ops::gradients({windows}, {given}, {blank}).front(), call[0].dtype())};
}

Operands max_unpool(Call& call) {
  const Value x = call[0];
  const Shape window = to_shape(call.integers("kernel_shape"));
  expect_rank(x, std::ssize(window) + 2, std::ssize(window) + 2);
  const ops::Sliding sliding = stated_sliding(call, window);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < window.size(); ++i) {
    shape[2 + i] =
        (shape[2 + i] - 1) * sliding.steps[i] + window[i] - sliding.before[i] - sliding.after[i];
  }
  if (call.has(2)) shape = call.builder().shape_in(call[2]);
  if (std::ssize(shape) != x.rank()) fail("{} cannot be unpooled to {}", x.type(), shape);
  const Value places = call.builder().with_shape(integer_input(call, 1), x.shape());
  const Value blank = ops::expand(ops::like(x, 0.0), {element_count(shape)});
  return {ops::reshape(ops::index_put(blank, {places}, x, std::nullopt, false), shape)};
}

Operands local_response_normalization(Call& call) {
  const Value x = float_input(call, 0);
  expect_rank(x, 2);
  const std::int64_t size = positive_attribute(call, "size");
  const Sym before = min((size - 1) / 2, x.size(1));
  const Sym after = min(size / 2, x.size(1));
  Axes order = all_axes(x.rank(), {1});
  order.push_back(1);
  const Value squares = ops::permute(x * x, order);
  const Shape window{before + 1 + after};
  const ops::Sliding sliding{{1}, {before}, {after}, {1}, {x.size(1)}};
  Axes back = all_axes(x.rank() - 1);
  back.insert(back.begin() + 1, x.rank() - 1);
  const Value means = ops::permute(ops::average_pool(squares, window, sliding, true, size), back);
  const Value base = means * call.real("alpha", 1e-4) + call.real("bias", 1);
  return {ops::cast(x * ops::power(base, -call.real("beta", 0.75)), call[0].dtype())};
}

}  // namespace

Operators block_operators() {
  return {
      {"DepthToSpace", depth_to_space, "blocksize mode"},
      {"SpaceToDepth", space_to_depth, "blocksize mode"},
      {"CenterCropPad", center_crop_pad, "axes"},
      {"Col2Im", columns_to_image, "dilations pads strides"},
      {"MaxUnpool", max_unpool, "kernel_shape pads strides"},
      {"LRN", local_response_normalization, "alpha beta bias size"},
  };
}

}  // namespace tilestitch::onnx
