#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// An axis of `x` counted from 0, or an error that names `op`. A scalar has the axis 0 too.
std::int64_t checked_axis(std::string_view op, Value x, std::int64_t axis);

std::optional<Shape> broadcast_shapes(const std::vector<Shape>& shapes);
/// The shape that all the values broadcast to, or an error that names `op`.
Shape common_shape(std::string_view op, const std::vector<Value>& values);

/// One size may be -1, for whatever is left.
Value reshape(Value x, Shape shape);
Value permute(Value x, Axes axes);
Value transpose(Value x, std::int64_t first, std::int64_t second);
/// Broadcasts, adding leading axes as needed.
Value expand(Value x, const Shape& shape);
/// `length` elements along an axis, from `start` on, `step` apart.
Value slice(Value x, std::int64_t axis, const Sym& start, const Sym& length, const Sym& step = 1);
/// The position that `index` means along an axis: a negative one counts from the end.
Sym from_start(const Sym& index, const Sym& extent);
/// Where the slice `start:end:step` starts, and how many elements it has. Bounds count as for
/// from_start(), and are then clamped to the axis, so a huge one leaves its side open. As in ONNX,
/// a slice that runs backwards starts no earlier than at the first element.
Sym slice_start(const Sym& start, const Sym& step, const Sym& extent);
Sym slice_length(const Sym& start, const Sym& end, const Sym& step, const Sym& extent);
Value flip(Value x, const Axes& axes);
/// Any strided view of x's elements, as they lie in row-major order.
Value strided(Value x, Shape shape, Shape strides, const Sym& offset);

/// Copies of x side by side, `repeats` of them along each axis. It adds leading axes as needed.
Value tile(Value x, const Shape& repeats);
Value concat(std::vector<Value> parts, std::int64_t axis);
/// Adds `fill` before and after each axis. A negative amount cuts elements off.
Value pad(Value x, const Shape& before, const Shape& after, Number fill);
/// What `padded` surrounds or cuts, if it is one of the nodes that pad() makes.
std::optional<Value> inside_padding(Value padded);

}  // namespace tilestitch::ops
