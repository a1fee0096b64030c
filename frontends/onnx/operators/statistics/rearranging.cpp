// Operators that keep the elements, or their bits, and change how they are seen.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// The positions of a matrix's rows, were they sorted like words. Stable sorts by each column, from
/// the last, achieve that.
Value order_of_rows(Builder& builder, Value keys) {
  const Sym& count = keys.size(0);
  if (keys.size(1) == 1) return ops::sort_order(ops::reshape(keys, {count}), 0, false, count);
  const auto sort_by_column = [&](Builder& body, Value number, const std::vector<Value>& carried) {
    const Value all = body.adopt(keys);
    const Value last = ops::size_value(body.graph(), keys.size(1) - 1);
    const Value column = ops::index(all, {carried[0], last - number}, false);
    return Iteration{{ops::gather(carried[0], 0, ops::sort_order(column, 0, false, count))}};
  };
  return repeat(builder, ops::size_value(builder.graph(), keys.size(1)),
                {ops::iota(builder.graph(), {count}, 0)}, sort_by_column)
      .carried[0];
}

Operands unique(Call& call) {
  Builder& builder = call.builder();
  const Value x =
      call.has("axis") ? call[0] : ops::reshape(call[0], {element_count(call[0].shape())});
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  const Sym& count = x.size(axis);
  Axes axes = all_axes(x.rank(), {axis});
  const Sym width = element_count(take(x.shape(), axes));
  axes.insert(axes.begin(), axis);
  const Value rows = ops::reshape(ops::permute(x, axes), {count, width});
  const Value keys = is_float(x.dtype()) ? ops::unary(Op::ordinal, rows) : rows;

  const Value order = order_of_rows(builder, keys);
  const auto number = [&](const Sym& it) { return ops::size_value(call.graph(), it); };
  const auto counting = [&](const Sym& size) { return ops::iota(call.graph(), {size}, 0); };
  const auto filled = [&](const Sym& size, const Sym& it) {
    return ops::expand(number(it), {size});
  };
  const auto put = [](Value into, Value places, Value what, std::optional<Op> combine = {}) {
    return ops::index_put(into, {places}, what, combine, false);
  };
  const Value before =
      ops::gather(order, 0, ops::clamp(counting(count) - number(1), number(0), {}));
  const Value differs =
      ops::not_equal(ops::take_along(keys, 0, order), ops::take_along(keys, 0, before));
  const Value is_new =
      ops::reduce(Op::bit_or, differs, {1}, false) | ops::equal(counting(count), number(0));
  const Sym distinct =
      builder.sizes(ops::count_nonzero(is_new), ceil_div(builder.typical(count), 2)).front();
  Value groups = ops::scan(Op::add, is_new, 0) - number(1);
  Value firsts = put(filled(distinct, count), groups, order, Op::min);
  if (!call.flag("sorted", true)) {
    const Value by_arrival = ops::sort_order(firsts, 0, false, distinct);
    firsts = ops::gather(firsts, 0, by_arrival);
    groups = ops::gather(put(filled(distinct, 0), by_arrival, counting(distinct)), 0, groups);
  }
  return {ops::take_along(x, axis, firsts), firsts, put(filled(count, 0), order, groups),
          put(filled(distinct, 0), groups, number(1), Op::add)};
}

Operands reverse_sequence(Call& call) {
  const Value x = call[0];
  expect_rank(x, 2);
  const std::int64_t time = call.axis("time_axis", 2, 0);
  const std::int64_t batch = call.axis("batch_axis", 2, 1);
  if (time == batch) fail("time and the batch cannot have one axis");
  Shape shape(x.rank(), 1);
  shape[batch] = x.size(batch);
  const Value lengths =
      ops::reshape(call.builder().with_shape(integer_input(call, 1), {x.size(batch)}), shape);
  const Value longest = ops::size_value(call.graph(), x.size(time));
  require(call, ops::equal(lengths, ops::clamp(lengths, ops::like(lengths, 0.0), longest)),
          "the length of a sequence is negative, or more than the tensor holds");
  const Value own = ops::iota(call.graph(), x.shape(), time);
  const Value mirrored = lengths - ops::like(own, 1.0) - own;
  return {ops::gather(x, time, ops::where(ops::less(own, lengths), mirrored, own))};
}

/// Casts between integers wrap, which keeps the bits.
Operands bit_cast(Call& call) {
  Value x = call.codes(0);
  const ElementType* narrow = call.operand(0).narrow;
  const ElementType& from = narrow != nullptr ? *narrow : element_type_of(x.dtype());
  const ElementType& to = element_type(call.integer("to"));
  if (from.name == to.name) return {call.operand(0)};
  if (from.bits != to.bits) fail("{} and {} differ in their number of bits", from.name, to.name);
  if (x.dtype() == DType::f32) x = ops::unary(Op::bits_of, x);
  if (is_float(x.dtype()) || !to.held_as || is_float(*to.held_as) || to.bits < 8)
    fail("the bits of {} cannot be read as {}", from.name, to.name);
  x = ops::cast(x, to.held_as.value());
  if (!to.is_narrow()) return {x};
  return {{ops::with_number(Op::bit_and, x, (std::int64_t{1} << to.bits) - 1), &to}};
}

}  // namespace

Operators rearranging_operators() {
  return {
      {"Unique", unique, "axis sorted"},
      {"ReverseSequence", reverse_sequence, "batch_axis time_axis"},
      {"BitCast", bit_cast, "to"},
  };
}

}  // namespace tilestitch::onnx
