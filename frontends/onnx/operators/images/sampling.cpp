// Operators that read images at positions that a tensor gives.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/sliding.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/images/taps.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// 0, 1, ... along one axis of a tensor of this rank, whose other axes have size 1.
Value counting(ir::Graph& graph, std::int64_t rank, std::int64_t axis, const Sym& count,
               DType dtype = DType::i64) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return ops::cast(ops::iota(graph, shape, axis), dtype);
}

/// Brings positions into the image, as GridSample's padding has it.
Value folded_in(const Call& call, Value at, const Sym& extent) {
  const auto padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  if (padding == "zeros") return at;
  if (padding == "reflection") {
    const bool aligns = call.flag("align_corners");
    const double mirror = aligns ? 0 : -0.5;
    const Value period = size_like(at, max(2 * (aligns ? extent - 1 : extent), 1));
    const Value phase = ops::elementwise(Op::rem, {ops::unary(Op::abs, at + -mirror), period});
    at = ops::elementwise(Op::min, {phase, period - phase}) + mirror;
  }
  return ops::clamp(at, ops::like(at, 0.0), size_like(at, extent - 1));
}

Operands grid_sample(Call& call) {
  const auto mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Value x = mode == "nearest" ? call[0] : ops::widen(ops::to_float(call[0]));
  const Shape plane = spatial_shape(x);
  Value grid = float_input(call, 1);
  expect_rank(grid, x.rank(), x.rank());
  grid = call.builder().with_size(grid, 0, x.size(0));
  grid = call.builder().with_size(grid, -1, std::ssize(plane));
  Shape shape = take(grid.shape(), all_axes(grid.rank() - 1));
  shape.insert(shape.begin() + 1, 1);

  std::map<std::int64_t, Taps> taps;
  for (std::int64_t axis = 2; axis < x.rank(); ++axis) {
    const Sym& extent = x.size(axis);
    const Value unit = ops::reshape(ops::slice(grid, -1, x.rank() - 1 - axis, 1), shape) + 1;
    const Value at = call.flag("align_corners") ? unit * 0.5 * size_like(unit, extent - 1)
                                                : (unit * size_like(unit, extent) + -1) * 0.5;
    if (mode == "nearest") {
      taps[axis] = only_at(ops::unary(Op::round, folded_in(call, at, extent)));
    } else if (mode.ends_with("linear")) {
      taps[axis] = Filter{}.around(folded_in(call, at, extent));
    } else {
      taps[axis] = Filter{.is_cubic = true}.around(at);
      taps[axis].places = folded_in(call, taps[axis].places, extent);
    }
  }
  const bool is_blank = call.choice("padding_mode", {"zeros", "border", "reflection"}) == "zeros";
  const auto own = [&](int axis) { return counting(call.graph(), x.rank(), axis, x.size(axis)); };
  return {ops::cast(blend(x, {own(0), own(1)}, taps, is_blank ? Outside::zeros : Outside::edges),
                    call[0].dtype())};
}

Operands affine_grid(Call& call) {
  const Shape sizes = call.builder().shape_in(call[1]);
  const auto axes = std::ssize(sizes) - 2;
  if (axes != 2 && axes != 3) fail("it needs 4 or 5 sizes, not {}", sizes.size());
  const Value theta = call.builder().with_shape(float_input(call, 0), {sizes[0], axes, axes + 1});
  Shape row(axes + 2, 1);
  row.front() = sizes[0];
  row.back() = axes;
  const auto column = [&](std::int64_t i) { return ops::reshape(ops::slice(theta, 2, i, 1), row); };
  Value grid = column(axes);
  for (std::int64_t i = 0; i < axes; ++i) {
    const Sym& extent = sizes[2 + i];
    const Value twice = counting(call.graph(), axes + 2, 1 + i, extent, theta.dtype()) * 2;
    const Value unit = call.flag("align_corners") ? twice / size_like(twice, max(extent - 1, 1))
                                                  : (twice + 1) / size_like(twice, extent);
    grid = grid + (unit + -1) * column(axes - 1 - i);
  }
  return {ops::cast(grid, call[0].dtype())};
}

/// The samples are [region, channel, row, column, row within the bin, column within the bin]. If
/// their number follows the region's size, all have as many as the largest, and some do not count.
Operands roi_align(Call& call) {
  constexpr std::int64_t kRank = 6;
  constexpr std::string_view kMapping = "coordinate_transformation_mode";
  Builder& builder = call.builder();
  const Value x = float_input(call, 0);
  expect_rank(x, 4, 4);
  expect_rank(call[1], 2, 2);
  const Sym count = call[1].size(0);
  const Shape each{count, 1, 1, 1, 1, 1};
  const Value regions = builder.with_size(float_input(call, 1), 1, 4);
  const bool shifts = (call.version() >= 16 || call.has(kMapping)) &&
                      call.choice(kMapping, {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](std::int64_t which) {
    return ops::reshape(ops::slice(regions, 1, which, 1), each) * call.real("spatial_scale", 1) +
           (shifts ? -0.5 : 0);
  };
  const Value zero = ops::like(regions, 0.0);
  const Value one = ops::like(regions, 1.0);
  std::map<std::int64_t, Taps> taps;
  Value is_sample = ops::literal(call.graph(), 1.0, DType::boolean);
  Value is_inside = is_sample;
  Value samples = one;
  for (const std::int64_t axis : {2, 3}) {
    const Sym bins = positive_attribute(call, axis == 2 ? "output_height" : "output_width", 1);
    const Value start = edge(3 - axis);
    const Value length = edge(5 - axis) - start;
    const Value bin = (shifts ? length : ops::clamp(length, one, {})) / size_like(one, bins);
    Value along = ops::clamp(ops::unary(Op::ceil, bin), zero, {});
    Sym most;
    if (call.integer("sampling_ratio", 0) == 0) {
      const Value largest = ops::reduce(Op::max, along, all_axes(kRank), false);
      most = builder.sizes(ops::cast(ops::clamp(largest, one, {}), DType::i64), 2).front();
    } else {
      most = positive_attribute(call, "sampling_ratio");
      along = size_like(one, most);
    }
    const Value sample = counting(call.graph(), kRank, axis + 2, most, one.dtype());
    const Value at = start + counting(call.graph(), kRank, axis, bins, one.dtype()) * bin +
                     (sample + 0.5) * bin / ops::clamp(along, one, {});
    const Value extent = size_like(at, x.size(axis));
    taps[axis] = Filter{}.around(ops::clamp(at, zero, extent - one));
    is_inside =
        is_inside & ops::elementwise(Op::le, {-one, at}) & ops::elementwise(Op::le, {at, extent});
    is_sample = is_sample & ops::less(sample, along);
    samples = samples * along;
  }
  const Op combine = call.choice("mode", {"avg", "max"}) == "avg" ? Op::add : Op::max;
  const ops::Subscripts leading{builder.reshape(integer_input(call, 2), each),
                                counting(call.graph(), kRank, 1, x.size(1))};
  const Value values =
      ops::where(is_inside, blend(x, leading, taps, Outside::edges, combine), zero);
  const Value nothing = ops::like(x, combine == Op::add ? 0.0 : lowest(x.dtype()));
  Value pooled = ops::reduce(combine, ops::where(is_sample, values, nothing), {4, 5}, true);
  if (combine == Op::add) pooled = pooled / samples;
  pooled = ops::where(ops::less(zero, samples), pooled, zero);
  return {ops::cast(ops::reshape(pooled, take(pooled.shape(), all_axes(4))), call[0].dtype())};
}

/// A product of the weights with the windows, which are sampled as [batch, group of offsets,
/// channel, window..., places...].
Operands deformable_convolution(Call& call) {
  Builder& builder = call.builder();
  const Value weight = float_input(call, 1);
  const Shape window = spatial_shape(weight);
  const ops::Sliding sliding = sliding_over(call, call[0], window);
  const std::int64_t groups = positive_attribute(call, "group", 1);
  const std::int64_t shared = positive_attribute(call, "offset_group", 1);
  const Value image = builder.with_size(float_input(call, 0), 1, weight.size(1) * groups);
  const Sym& batch = image.size(0);
  const Sym area = element_count(window);
  const Value x = builder.reshape(
      image, concatenated({batch, shared, floor_div(image.size(1), shared)}, spatial_shape(image)));
  const auto axes = std::ssize(window);
  const Shape each = concatenated(concatenated({batch, shared, 1}, window), sliding.places);
  const auto for_each_tap = [&](int input, const Sym& entries) {
    const Value given = builder.with_shape(
        float_input(call, input), concatenated({batch, shared * area * entries}, sliding.places));
    return ops::reshape(given, concatenated({batch, shared * area, entries}, sliding.places));
  };
  const auto count = [&](std::int64_t axis, const Sym& size) {
    return counting(call.graph(), std::ssize(each), axis, size);
  };
  const Value offsets = for_each_tap(2, axes);
  std::map<std::int64_t, Taps> taps;
  for (std::int64_t i = 0; i < axes; ++i) {
    const auto number = [&](const Sym& it) { return ops::size_value(call.graph(), it); };
    const Value regular = count(3 + i, window[i]) * number(sliding.dilation[i]) +
                          count(3 + axes + i, sliding.places[i]) * number(sliding.steps[i]) -
                          number(sliding.before[i]);
    taps[3 + i] = Filter{}.around(ops::cast(regular, offsets.dtype()) +
                                  ops::reshape(ops::slice(offsets, 2, i, 1), each));
  }
  Value windows =
      blend(x, {count(0, batch), count(1, shared), count(2, x.size(2))}, taps, Outside::zeros);
  if (call.has(4)) windows = windows * ops::reshape(for_each_tap(4, 1), each);

  const Sym& outputs = weight.size(0);
  const Sym depth = weight.size(1) * area;
  const Value products =
      ops::matmul(builder.reshape(weight, {groups, floor_div(outputs, groups), depth}),
                  builder.reshape(windows, {batch, groups, depth, element_count(sliding.places)}));
  Value result = builder.reshape(products, concatenated({batch, outputs}, sliding.places));
  if (call.has(3))
    result =
        result + builder.reshape(float_input(call, 3), concatenated({outputs}, Shape(axes, 1)));
  return {ops::cast(result, call[0].dtype())};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"GridSample", grid_sample, "align_corners mode padding_mode"},
      {"AffineGrid", affine_grid, "align_corners"},
      {"RoiAlign", roi_align,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio "
       "spatial_scale"},
      {"DeformConv", deformable_convolution,
       "dilations group kernel_shape offset_group pads strides"},
  };
}

}  // namespace tilestitch::onnx
