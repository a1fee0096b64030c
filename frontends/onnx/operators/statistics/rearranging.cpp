// Operators that keep the elements, or their bits, and change how they are seen.
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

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

  const Value order = ops::order_of_rows(keys);
  const Value is_new = ops::starts_of_runs(ops::take_along(keys, 0, order));
  const Sym distinct =
      builder.sizes(ops::count_nonzero(is_new), ceil_div(builder.typical(count), 2)).front();
  auto [firsts, inverse, counts] = ops::runs_of(order, is_new, distinct);
  if (!call.flag("sorted", true)) {
    const Value by_arrival = ops::sort_order(firsts, 0, false, distinct);
    firsts = ops::gather(firsts, 0, by_arrival);
    counts = ops::gather(counts, 0, by_arrival);
    inverse = ops::gather(ops::sort_order(by_arrival, 0, false, distinct), 0, inverse);
  }
  return {ops::take_along(x, axis, firsts), firsts, inverse, counts};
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
