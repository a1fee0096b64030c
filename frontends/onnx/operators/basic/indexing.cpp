// Operators that pick elements by indices in a tensor.
#include "compiler/ops/indexing.h"
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// The indices in i64, of which a negative one has counted from the end.
Value from_the_start(Value indices, const Sym& extent) {
  if (!is_integer(indices.dtype())) fail("the indices must be integers, not {}", indices.type());
  indices = ops::cast(indices, DType::i64);
  return ops::where(ops::less(indices, ops::like(indices, 0.0)),
                    indices + ops::size_value(indices.graph(), extent), indices);
}

Operands gather(Call& call) {
  const Value x = call[0];
  const Value indices = call[1];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  const auto only =
      element_count(indices.shape()) == 1 ? call.builder().known_sizes(indices) : std::nullopt;
  if (only && !is_float(indices.dtype())) {
    const Sym position = ops::from_start(only->front(), x.size(axis));
    const Shape front(x.shape().begin(), x.shape().begin() + axis);
    const Shape back(x.shape().begin() + axis + 1, x.shape().end());
    // A branch that is not taken may have an index out of range.
    if (!provably_at_most(x.size(axis), position) && !provably_at_most(position, -1)) {
      return {ops::reshape(ops::slice(x, axis, position, 1),
                           concatenated(concatenated(front, indices.shape()), back))};
    }
  }
  if (axis == 0 && x.rank() == 2 && x.op() == Op::input && x.node->has("weight"))
    return {ops::embedding(x, indices, true)};
  return {ops::take_along(x, axis, indices)};
}

Operands gather_elements(Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  return {ops::gather(x, axis, from_the_start(call[1], x.size(axis)))};
}

/// The last axis of the indices has one for each axis that follows the batch.
ops::Subscripts subscripts_in(Call& call, Value indices, std::int64_t batch_axes) {
  expect_rank(indices, std::max<std::int64_t>(batch_axes, 0) + 1);
  const Shape shape = take(indices.shape(), all_axes(indices.rank() - 1));
  const std::int64_t count = call.builder().constant(indices.size(-1));
  if (batch_axes < 0 || count > call[0].rank() - batch_axes)
    fail("{} has too many indices for {}", indices.type(), call[0].type());
  ops::Subscripts subscripts;
  for (std::int64_t axis = 0; axis < batch_axes; ++axis)
    subscripts.emplace_back(ops::iota(call.graph(), shape, axis));
  for (std::int64_t i = 0; i < count; ++i)
    subscripts.emplace_back(ops::reshape(ops::slice(indices, -1, i, 1), shape));
  return subscripts;
}

Operands gather_nd(Call& call) {
  return {ops::index(call[0], subscripts_in(call, call[1], call.integer("batch_dims", 0)), true)};
}

/// `scatter` takes a tensor, its updates and how to combine them.
template <class Scatter>
Value with_reduction(const Call& call, Value x, Value updates, const Scatter& scatter) {
  const auto reduction = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean") return scatter(x, updates, ir::find_op(reduction));
  const DType wide = is_float(x.dtype()) ? math_type(x.dtype()) : DType::i64;
  const Value one = ops::size_value(call.graph(), 1);
  const Value sums = scatter(ops::cast(x, wide), ops::cast(updates, wide), Op::add);
  const Value counts =
      scatter(ops::expand(one, x.shape()), ops::expand(one, updates.shape()), Op::add);
  return ops::cast(is_float(wide) ? sums / counts : ops::floor_divide(sums, counts), x.dtype());
}

Operands scatter_elements(Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  const Value updates = call.builder().with_shape(call[2], call[1].shape());
  const Value indices = from_the_start(call[1], x.size(axis));
  return {with_reduction(call, x, updates, [&](Value into, Value what, std::optional<Op> combine) {
    return ops::scatter(into, axis, indices, what, combine);
  })};
}

Operands scatter_nd(Call& call) {
  const Value x = call[0];
  const ops::Subscripts subscripts = subscripts_in(call, call[1], 0);
  const Value updates = call.builder().with_shape(call[2], ops::index(x, subscripts, true).shape());
  return {with_reduction(call, x, updates, [&](Value into, Value what, std::optional<Op> combine) {
    return ops::index_put(into, subscripts, what, combine, true);
  })};
}

Value positions_of_nonzero(Call& call, Value x) {
  Builder& builder = call.builder();
  const std::int64_t typical = ceil_div(builder.typical(element_count(x.shape())), 2);
  return ops::nonzero(x, builder.sizes(ops::count_nonzero(x), typical).front());
}

Operands nonzero(Call& call) { return {ops::transpose(positions_of_nonzero(call, call[0]), 0, 1)}; }

Operands compress(Call& call) {
  const Value x =
      call.has("axis") ? call[0] : ops::reshape(call[0], {element_count(call[0].shape())});
  expect_rank(call[1], 1, 1);
  const Value positions = positions_of_nonzero(call, call[1]);
  return {ops::take_along(x, call.axis("axis", x.rank(), 0),
                          ops::reshape(positions, {positions.size(0)}))};
}

Operands one_hot(Call& call) {
  constexpr std::int64_t kTypicalDepth = 16;
  const Sym depth = call.builder().sizes(ops::cast(call[1], DType::i64), kTypicalDepth).at(0);
  const Value indices = from_the_start(ops::cast(call[0], DType::i64), depth);
  const std::int64_t axis = call.axis("axis", indices.rank() + 1, -1);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, 1);
  const Value column = ops::reshape(indices, shape);
  shape[axis] = depth;
  const auto value = [&](int which) { return ops::reshape(ops::slice(call[2], 0, which, 1), {}); };
  return {ops::where(ops::equal(column, ops::iota(call.graph(), shape, axis)), value(1), value(0))};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", moving_codes<gather>, "axis"},
      {"GatherElements", gather_elements, "axis"},
      {"GatherND", gather_nd, "batch_dims"},
      {"Scatter", scatter_elements, "axis"},
      {"ScatterElements", scatter_elements, "axis reduction"},
      {"ScatterND", scatter_nd, "reduction"},
      {"NonZero", nonzero},
      {"Compress", compress, "axis"},
      {"OneHot", one_hot, "axis"},
  };
}

}  // namespace tilestitch::onnx
