#include "compiler/ops/views.h"

#include <algorithm>

#include "base/check.h"

namespace tilestitch::ops {
namespace {

Sym clamped_bound(const Sym& bound, const Sym& extent, const Sym& low, const Sym& high) {
  constexpr std::int64_t kBeyondAnySize = std::int64_t{1} << 62;
  if (bound.is_constant() && bound.constant() >= kBeyondAnySize) return high;
  if (bound.is_constant() && bound.constant() <= -kBeyondAnySize) return min(low, high);
  return min(max(from_start(bound, extent), low), high);
}

}  // namespace

std::int64_t checked_axis(std::string_view op, Value x, std::int64_t axis) {
  const std::int64_t rank = std::max<std::int64_t>(x.rank(), 1);
  if (axis < -rank || axis >= rank) fail("{}({}): there is no axis {}", op, x.type(), axis);
  return axis < 0 ? axis + rank : axis;
}

std::optional<Shape> broadcast_shapes(const std::vector<Shape>& shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (auto axis = -std::ssize(shape); axis < 0; ++axis) {
      const Sym& size = shape.end()[axis];
      if (common.end()[axis] == 1) common.end()[axis] = size;
      if (size != 1 && size != common.end()[axis]) return std::nullopt;
    }
  }
  return common;
}

Shape common_shape(std::string_view op, const std::vector<Value>& values) {
  std::vector<Shape> shapes;
  shapes.reserve(values.size());
  for (const Value& value : values) shapes.push_back(value.shape());
  const auto common = broadcast_shapes(shapes);
  if (!common) fail("{}({}): the shapes do not broadcast", op, join(values, ", ", &Value::type));
  return *common;
}

Value reshape(Value x, Shape shape) {
  if (std::ranges::count(shape, Sym(-1)) == 1) {
    const Sym known = -element_count(shape);
    const Sym count = element_count(x.shape());
    if (known == 0 || provably_at_most(known, -1) || provably_at_most(1, mod(count, known))) {
      fail("reshape({}): no size fits the -1 in {}", x.type(), shape);
    }
    *std::ranges::find(shape, Sym(-1)) = floor_div(count, known);
  }
  if (shape == x.shape()) return x;
  return x.graph().add(Op::reshape, {x}, {}, {x.dtype(), std::move(shape)});
}

Value permute(Value x, Axes axes) {
  for (std::int64_t& axis : axes) axis = checked_axis("permute", x, axis);
  if (axes == all_axes(x.rank())) return x;
  return x.graph().add(Op::permute, {x}, {{"axes", to_shape(axes)}});
}

Value transpose(Value x, std::int64_t first, std::int64_t second) {
  first = checked_axis("transpose", x, first);
  second = checked_axis("transpose", x, second);
  if (first == second) return x;
  Axes axes = all_axes(x.rank());
  std::swap(axes[first], axes[second]);
  return permute(x, axes);
}

Value expand(Value x, const Shape& shape) {
  if (x.rank() < std::ssize(shape)) {
    x = reshape(x, concatenated(Shape(shape.size() - x.rank(), 1), x.shape()));
  }
  return shape == x.shape() ? x : x.graph().add(Op::broadcast, {x}, {}, {x.dtype(), shape});
}

Value slice(Value x, std::int64_t axis, const Sym& start, const Sym& length, const Sym& step) {
  if (x.rank() == 0) fail("slice({}): a scalar has no axis", x.type());
  axis = checked_axis("slice", x, axis);
  if (start == 0 && step == 1 && length == x.size(axis)) return x;
  Type type = x.type();
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  type.shape[axis] = length;
  starts[axis] = start;
  steps[axis] = step;
  return x.graph().add(Op::slice, {x}, {{"starts", starts}, {"steps", steps}}, type);
}

Sym from_start(const Sym& index, const Sym& extent) {
  if (provably_at_most(0, index)) return index;
  if (provably_at_most(index, -1)) return index + extent;
  // The sign is known only at run time. Clamping makes -1 of a negative index, and 0 of any other.
  return index - max(min(index, 0), -1) * extent;
}

Sym slice_start(const Sym& start, const Sym& step, const Sym& extent) {
  return clamped_bound(start, extent, 0, provably_at_most(step, -1) ? extent - 1 : extent);
}

Sym slice_length(const Sym& start, const Sym& end, const Sym& step, const Sym& extent) {
  if (step == 0) fail("the step of a slice cannot be 0");
  const Sym first = slice_start(start, step, extent);
  const bool is_reversed = provably_at_most(step, -1);
  const Sym span = is_reversed ? first - clamped_bound(end, extent, -1, extent - 1)
                               : clamped_bound(end, extent, 0, extent) - first;
  const Sym stride = is_reversed ? -step : step;
  return floor_div(max(span + stride - 1, 0), stride);
}

Value flip(Value x, const Axes& axes) {
  if (x.rank() == 0) return x;
  for (const std::int64_t axis : axes) {
    const Sym size = x.size(checked_axis("flip", x, axis));
    x = slice(x, axis, size - 1, size, -1);
  }
  return x;
}

Value strided(Value x, Shape shape, Shape strides, const Sym& offset) {
  return x.graph().add(Op::strided, {x}, {{"strides", std::move(strides)}, {"offset", offset}},
                       {x.dtype(), std::move(shape)});
}

Value tile(Value x, const Shape& repeats) {
  if (std::ssize(repeats) < x.rank()) fail("tile({}): {} has too few entries", x.type(), repeats);
  Shape shape = concatenated(Shape(repeats.size() - x.rank(), 1), x.shape());
  Shape single;
  Shape copies;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    single.insert(single.end(), {1, shape[i]});
    copies.insert(copies.end(), {repeats[i], shape[i]});
    shape[i] *= repeats[i];
  }
  return reshape(expand(reshape(x, single), copies), shape);
}

Value concat(std::vector<Value> parts, std::int64_t axis) {
  if (parts.empty()) fail("concat: there is nothing to join");
  const Value first = parts.front();
  axis = checked_axis("concat", first, axis);
  if (parts.size() == 1) return first;
  return first.graph().add(Op::concat, std::move(parts), {{"axis", Sym(axis)}});
}

Value pad(Value x, const Shape& before, const Shape& after, Number fill) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail("pad({}): {} and {} must have an amount for each axis", x.type(), before, after);
  }
  const Value filler = literal(x.graph(), fill, x.dtype());
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto border = [&](const Sym& amount) {
      Shape shape = x.shape();
      shape[axis] = max(amount, 0);
      return expand(filler, shape);
    };
    const Sym length = before[axis] + x.size(axis) + after[axis];
    std::vector<Value> parts{border(before[axis]), x, border(after[axis])};
    std::erase_if(parts, [&](Value part) { return part != x && part.size(axis) == 0; });
    x = slice(concat(parts, axis), axis, max(-before[axis], 0), length);
  }
  return x;
}

std::optional<Value> inside_padding(Value padded) {
  const auto is_inside = [](Value part) { return !as_literal(part); };
  const std::vector<Value>& parts = padded.node->operands;
  if (padded.op() == Op::slice) return parts[0];
  if (padded.op() != Op::concat || std::ranges::count_if(parts, is_inside) != 1)
    return std::nullopt;
  return *std::ranges::find_if(parts, is_inside);
}

}  // namespace tilestitch::ops
