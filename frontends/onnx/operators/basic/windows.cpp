// Convolutions and pooling.
#include <ranges>

#include "base/check.h"
#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/sliding.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

Operands convolution(Call& call) {
  const Value weight = call[1];
  const ops::Sliding sliding = sliding_over(call, call[0], spatial_shape(weight));
  const Value x = call.builder().with_size(call[0], 1, weight.size(1) * groups_of(call));
  return {ops::convolution(x, weight, call.optional(2), sliding, groups_of(call))};
}

Operands transposed_convolution(Call& call) {
  const Value weight = call[1];
  const Shape window = spatial_shape(weight);
  expect_rank(call[0], weight.rank(), weight.rank());
  Value x = call.builder().with_size(call[0], 1, weight.size(0));
  ops::Sliding sliding = stated_sliding(call, window);
  const auto padding = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Axes added = call.integers("output_padding", Axes(window.size(), 0));
  const Axes wanted = call.integers("output_shape", Axes{});
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Sym& extent = x.shape()[2 + i];
    if (!wanted.empty() || padding.starts_with("SAME")) {
      const Sym whole = (extent - 1) * sliding.steps[i] + (window[i] - 1) * sliding.dilation[i] + 1;
      const Sym length =
          wanted.empty() ? extent * sliding.steps[i] : wanted.at(wanted.size() - window.size() + i);
      const Sym total = whole + added.at(i) - length;
      sliding.before[i] =
          max(padding == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2), 0);
      sliding.after[i] = total - sliding.before[i];
    }
    sliding.after[i] += -added.at(i);
  }
  return {ops::transposed_convolution(x, weight, call.optional(2), sliding, groups_of(call))};
}

Shape pooled_window(const Call& call) { return to_shape(call.integers("kernel_shape")); }

/// From positions within each plane, in row-major order, to those in all of x.
Value positions_in_whole(const Call& call, Value x, Value positions) {
  const Shape plane = spatial_shape(x);
  const auto number = [&](const Sym& it) { return ops::size_value(call.graph(), it); };
  if (call.flag("storage_order")) {
    Value turned = number(0);
    for (const Sym& extent : plane | std::views::reverse) {
      turned = turned * number(extent) + ops::elementwise(Op::rem, {positions, number(extent)});
      positions = ops::elementwise(Op::div, {positions, number(extent)});
    }
    positions = turned;
  }
  const auto along = [&](int axis) { return ops::iota(call.graph(), positions.shape(), axis); };
  return (along(0) * number(x.size(1)) + along(1)) * number(element_count(plane)) + positions;
}

Operands max_pool(Call& call) {
  const Value x = call[0];
  const Shape window = pooled_window(call);
  const auto [maxima, positions] = ops::max_pool(x, window, sliding_over(call, x, window));
  return {maxima, positions_in_whole(call, x, positions)};
}

Operands average_pool(Call& call) {
  const Shape window = pooled_window(call);
  const ops::Sliding sliding = sliding_over(call, call[0], window);
  const bool counts_padding = call.flag("count_include_pad");
  // PyTorch, whose pooling ONNX follows, has no dilation to settle this.
  if (counts_padding && sliding.dilation != Axes(window.size(), 1) &&
      sliding.places != sliding.over(call[0], window).places) {
    fail(
        "a dilated window hangs over the padding, and runtimes differ in whether that part counts; "
        "turn off ceil_mode or count_include_pad");
  }
  return {ops::average_pool(call[0], window, sliding, counts_padding, std::nullopt)};
}

/// `sum` adds up the elements of each window.
template <class Sum>
Operands lp_norms(Call& call, const Sum& sum) {
  const auto p = static_cast<double>(call.integer("p", 2));
  const Value powers = ops::power(ops::unary(Op::abs, ops::widen(call[0])), p);
  return {ops::cast(ops::power(sum(powers), 1 / p), call[0].dtype())};
}

Operands lp_pool(Call& call) {
  const Shape window = pooled_window(call);
  return lp_norms(call, [&](Value it) {
    return ops::average_pool(it, window, sliding_over(call, it, window), true, 1);
  });
}

Axes spatial_axes(Value x) { return all_axes(x.rank(), {0, 1}); }

Operands global_average_pool(Call& call) {
  return {ops::mean(call[0], spatial_axes(call[0]), true)};
}

Operands global_max_pool(Call& call) {
  return {ops::reduce(Op::max, call[0], spatial_axes(call[0]), true)};
}

Operands global_lp_pool(Call& call) {
  return lp_norms(call, [](Value it) { return ops::reduce(Op::add, it, spatial_axes(it), true); });
}

}  // namespace

Operators window_operators() {
  return {
      {"Conv", convolution, "auto_pad dilations kernel_shape pads strides group"},
      {"ConvTranspose", transposed_convolution,
       "auto_pad dilations kernel_shape pads strides group output_padding output_shape"},
      {"MaxPool", max_pool, "auto_pad dilations kernel_shape pads strides ceil_mode storage_order"},
      {"AveragePool", average_pool,
       "auto_pad dilations kernel_shape pads strides ceil_mode count_include_pad"},
      {"LpPool", lp_pool, "auto_pad dilations kernel_shape pads strides ceil_mode p"},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
      {"GlobalLpPool", global_lp_pool, "p"},
  };
}

}  // namespace tilestitch::onnx
