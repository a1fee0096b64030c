// Operators that only rearrange elements.
#include <algorithm>

#include "base/check.h"
#include "base/limits.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/basic/agreement.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr std::int64_t kTypicalPart = 16;

Operands identity(Call& call) { return {call.operand(0)}; }

/// A shape that depends on data, with its 0 and its -1 worked out at run time.
Value resolved_shape(Call& call, Value x, Value list) {
  if (!call.flag("allowzero")) {
    Shape copied = x.shape();
    copied.resize(std::min(call.builder().constant(list.size(0)), limits::kRank.most), 0);
    list = ops::where(ops::cast(list, DType::boolean), list,
                      call.builder().tensor_of(copied, {std::ssize(copied)}));
  }
  const Value is_open = ops::with_number(Op::eq, list, std::int64_t{-1});
  const Value one = ops::like(list, 1.0);
  const Value others = ops::reduce(Op::mul, ops::where(is_open, one, list), {0}, false);
  const Value rest =
      ops::elementwise(Op::div, {ops::size_value(call.graph(), element_count(x.shape())),
                                 ops::clamp(others, one, std::nullopt)});
  return ops::where(is_open, rest, list);
}

Operands reshape(Call& call) {
  Builder& builder = call.builder();
  const Value x = call[0];
  expect_rank(call[1], 1, 1);
  const auto known = builder.known_sizes(call[1]);
  if (!known) return {builder.reshape(x, builder.shape_in(resolved_shape(call, x, call[1])))};
  Shape shape = *known;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0 && !call.flag("allowzero")) shape[i] = x.shape().at(i);
  }
  if (std::ranges::count(shape, Sym(-1)) == 1) {
    const Sym others = -element_count(shape);
    if (provably_at_most(others, 0)) fail("no size fits the -1 in {}", shape);
    *std::ranges::find(shape, Sym(-1)) = floor_div(element_count(x.shape()), others);
  }
  return {builder.reshape(x, shape)};
}

Operands flatten(Call& call) {
  const Value x = call[0];
  const std::int64_t axis =
      call.integer("axis", 1) == x.rank() ? x.rank() : call.axis("axis", x.rank(), 1);
  const auto middle = x.shape().begin() + axis;
  return {ops::reshape(
      x, {element_count({x.shape().begin(), middle}), element_count({middle, x.shape().end()})})};
}

Operands squeeze(Call& call) {
  Value x = call[0];
  Axes axes = call.axes(1, x.rank()).value_or(Axes{});
  if (axes.empty()) {
    axes = all_axes(x.rank());
    std::erase_if(
        axes, [&](std::int64_t it) { return !call.builder().decide(Guard::equal(x.size(it), 1)); });
  }
  for (const std::int64_t axis : axes) x = call.builder().with_size(x, axis, 1);
  return {ops::reshape(x, take(x.shape(), all_axes(x.rank(), axes)))};
}

Operands unsqueeze(Call& call) {
  const Value x = call[0];
  const auto list = call.moved("axes", 1);
  const Axes added = call.builder().integers(list ? *list : call[1]);
  const std::int64_t rank = x.rank() + std::ssize(added);
  Shape shape(rank, 1);
  for (auto size = x.shape().begin();
       const std::int64_t axis : all_axes(rank, axes_among(added, rank)))
    shape[axis] = *size++;
  return {ops::reshape(x, shape)};
}

Operands transpose(Call& call) {
  const Value x = call[0];
  Axes reversed = all_axes(x.rank());
  std::ranges::reverse(reversed);
  return {ops::permute(x, call.integers("perm", reversed))};
}

Operands expand(Call& call) {
  Builder& builder = call.builder();
  const Value x = call[0];
  const Shape shape = builder.shape_in(call[1]);
  const std::vector<Value> both = builder.reconciled({x, ops::expand(ops::like(x, 0.0), shape)});
  return {ops::expand(both[0], ops::common_shape("Expand", both))};
}

Operands tile(Call& call) {
  const Shape repeats = call.builder().sizes(call[1], 2);
  if (std::ssize(repeats) != call[0].rank()) fail("it needs a count for each axis");
  return {ops::tile(call[0], repeats)};
}

Operands concat(Call& call) {
  return {concatenation(call.builder(), call.inputs(), call.axis("axis", call[0].rank()))};
}

Operands split_into_outputs(Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  Shape lengths;
  if (const auto given = call.moved("split", 1)) {
    lengths = call.builder().sizes(*given, kTypicalPart);
  } else if (const std::int64_t parts = call.output_count(); parts > 0) {
    const Sym each = ceil_div(x.size(axis), parts);
    lengths.assign(parts - 1, each);
    lengths.push_back(x.size(axis) - each * (parts - 1));
  }
  if (std::ssize(lengths) != call.integer("num_outputs", call.output_count()))
    fail("it has {} parts, but {} outputs", lengths.size(), call.output_count());
  const std::vector<Value> parts = parts_along(call.builder(), x, axis, lengths);
  return {parts.begin(), parts.end()};
}

Operands slice(Call& call) {
  Builder& builder = call.builder();
  Value x = call[0];
  const auto list = [&](const char* name, int input) {
    const auto given = call.moved(name, input);
    return given ? *given : call[input];
  };
  const std::int64_t count = builder.constant(element_count(list("starts", 1).shape()));
  limits::kRank.expect(count);
  const Axes axes =
      call.axes(3, x.rank()).value_or(axes_among(all_axes(std::min(count, x.rank())), x.rank()));
  const Axes steps = call.has(4) ? builder.integers(call[4]) : Axes(count, 1);
  const Shape starts = builder.offsets(list("starts", 1), 0);
  const Shape ends = builder.offsets(list("ends", 2), kTypicalPart);
  for (std::int64_t i = 0; i < count; ++i) {
    const Sym extent = x.size(axes.at(i));
    const Sym length = ops::slice_length(starts[i], ends.at(i), steps.at(i), extent);
    x = ops::slice(x, axes[i], length == 0 ? 0 : ops::slice_start(starts[i], steps[i], extent),
                   length, provably_at_most(length, 1) ? 1 : steps[i]);
  }
  return {x};
}

/// Padding that repeats the tensor, either mirrored or as it is.
Value padded_with_itself(Value x, std::int64_t axis, const Sym& before, const Sym& after,
                         bool mirrors) {
  if (before == 0 && after == 0) return x;
  const auto number = [&](const Sym& it) { return ops::size_value(x.graph(), it); };
  const Sym extent = x.size(axis);
  const Value period = number(max(mirrors ? 2 * extent - 2 : extent, 1));
  const Value places = ops::iota(x.graph(), {before + extent + after}, 0) - number(before);
  const Value phase = ops::remainder(places, period);
  return ops::take_along(x, axis,
                         mirrors ? ops::elementwise(Op::min, {phase, period - phase}) : phase);
}

Operands pad(Call& call) {
  Builder& builder = call.builder();
  Value x = call[0];
  const Axes axes = call.axes(3, x.rank()).value_or(all_axes(x.rank()));
  const auto given = call.moved("pads", 1);
  const Shape pads = builder.offsets(given ? *given : call[1], 1);
  if (pads.size() != 2 * axes.size()) fail("it needs two amounts for each of {} axes", axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  const std::string_view mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Sym& front = before[axes[i]] = pads[i];
    Sym& back = after[axes[i]] = pads[axes.size() + i];
    if (mode == "constant") continue;
    // What is cut off does not show in the padding of the other end.
    x = ops::slice(x, axes[i], max(-front, 0), x.size(axes[i]) - max(-front, 0) - max(-back, 0));
    front = max(front, 0);
    back = max(back, 0);
  }
  const auto filler = call.moved("value", 2);
  if (mode == "edge") return {ops::pad_with_edges(x, before, after)};
  if (mode != "constant") {
    for (const std::int64_t axis : axes)
      x = padded_with_itself(x, axis, before[axis], after[axis], mode == "reflect");
    return {x};
  }
  const bool has_fill = filler && element_count(filler->shape()) != 0;
  const Value fill = has_fill ? builder.folded(ops::reshape(*filler, {})) : ops::like(x, 0.0);
  if (const auto number = ops::as_literal(fill)) return {ops::pad(x, before, after, *number)};
  const Value inside = ops::expand(ops::literal(call.graph(), 1.0, DType::boolean), x.shape());
  return {ops::where(ops::pad(inside, before, after, 0.0), ops::pad(x, before, after, 0.0),
                     ops::cast(fill, x.dtype()))};
}

Operands trilu(Call& call) {
  const Value x = call[0];
  expect_rank(x, 2);
  const Shape matrix{x.size(-2), x.size(-1)};
  const Value above = ops::iota(call.graph(), matrix, 1) - ops::iota(call.graph(), matrix, 0);
  const Value diagonal = ops::reshape(call.optional(1).value_or(ops::like(above, 0.0)), {});
  const Value kept = call.flag("upper", true) ? ops::elementwise(Op::le, {diagonal, above})
                                              : ops::elementwise(Op::le, {above, diagonal});
  return {ops::where(kept, x, ops::like(x, 0.0))};
}

}  // namespace

Operators view_operators() {
  return {
      {"Identity", identity},
      {"Reshape", moving_codes<reshape>, "allowzero"},
      {"Flatten", moving_codes<flatten>, "axis"},
      {"Squeeze", moving_codes<squeeze>, "axes"},
      {"Unsqueeze", moving_codes<unsqueeze>, "axes"},
      {"Transpose", moving_codes<transpose>, "perm"},
      {"Expand", moving_codes<expand>},
      {"Tile", moving_codes<tile>},
      {"Concat", concat, "axis"},
      {"Split", moving_codes<split_into_outputs>, "axis num_outputs split"},
      {"Slice", moving_codes<slice>, "axes ends starts"},
      {"Pad", pad, "mode pads value"},
      {"Trilu", trilu, "upper"},
  };
}

}  // namespace tilestitch::onnx
