#include "compiler/ops/reductions.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

Axes sorted_axes(std::string_view op, Value x, Axes axes) {
  for (std::int64_t& axis : axes) axis = checked_axis(op, x, axis);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) {
    fail("{}({}): the axes {} name one twice", op, x.type(), bracketed(axes));
  }
  return x.rank() == 0 ? Axes{} : axes;
}

Value count_along(std::string_view op, Value x, const Axes& axes) {
  const Sym count = element_count(take(x.shape(), sorted_axes(op, x, axes)));
  return cast(size_value(x.graph(), count), x.dtype());
}

/// A sum starts from +0, so even that of one term is never -0.
Value of_one_term(Op op, Value x) { return op == Op::add && is_float(x.dtype()) ? x + 0.0 : x; }

void expect_float(std::string_view op, Value x) {
  if (!is_float(x.dtype())) fail("{}({}): the dtype must be a float", op, x.type());
}

}  // namespace

Value reduce(Op op, Value x, const Axes& axes, bool keep) {
  const Axes reduced = sorted_axes(info(op).name, x, axes);
  const bool is_extreme = op == Op::max || op == Op::min;
  if (is_extreme && element_count(take(x.shape(), reduced)) == 0) {
    fail("{}({}): there is no element along the axes {}", op, x.type(), bracketed(axes));
  }
  if ((op == Op::add || op == Op::mul) && !is_float(x.dtype())) x = cast(x, DType::i64);
  const ir::Attributes attributes{{"with", to_string(for_dtype(op, x.dtype()))},
                                  {"axes", to_shape(reduced)}};
  Value total = element_count(take(x.shape(), reduced)) == 1
                    ? of_one_term(op, x)
                    : x.graph().add(Op::reduce, {widen(x)}, attributes);
  total = cast(total, x.dtype());
  return keep ? total : reshape(total, take(x.shape(), all_axes(x.rank(), reduced)));
}

Value mean(Value x, const Axes& axes, bool keep) {
  expect_float("mean", x);
  const Value wide = widen(x);
  const Value count = count_along("mean", wide, axes);
  return cast(reduce(Op::add, wide, axes, keep) / count, x.dtype());
}

Value variance(Value x, const Axes& axes, double correction, bool keep) {
  expect_float("variance", x);
  const Value wide = widen(x);
  // Two passes: the mean of squares less the squared mean cancels away all its digits. The squares
  // are f64, as they can overflow where their mean does not.
  const Value deviation = cast(wide - mean(wide, axes, true), DType::f64);
  const Value count = count_along("variance", deviation, axes);
  const Value freedom = elementwise(Op::max, {count + -correction, like(count, 0.0)});
  return cast(reduce(Op::add, deviation * deviation, axes, keep) / freedom, x.dtype());
}

Value log_sum_exp(Value x, const Axes& axes, bool keep) {
  expect_float("log_sum_exp", x);
  const Value wide = widen(x);
  const Value peak = reduce(Op::max, wide, axes, true);
  // Subtracting an infinity from itself would make NaN.
  const Value is_infinite = equal(unary(Op::abs, peak), like(peak, highest(peak.dtype())));
  const Value shift = where(is_infinite, like(peak, 0.0), peak);
  const Value total = reduce(Op::add, unary(Op::exp, wide - shift), axes, keep);
  return cast(unary(Op::log, total) + reshape(shift, total.shape()), x.dtype());
}

Value position_of(Op extreme, Value x, std::int64_t axis, bool keep) {
  axis = checked_axis(info(extreme).name, x, axis);
  if (x.rank() == 0) return literal(x.graph(), 0.0, DType::i64);
  const Value wins = equal(x, reduce(extreme, x, {axis}, true)) | not_equal(x, x);
  const Value positions = iota(x.graph(), x.shape(), axis);
  return reduce(Op::min, where(wins, positions, size_value(x.graph(), x.size(axis))), {axis}, keep);
}

Value scan(Op op, Value x, std::int64_t axis) {
  axis = checked_axis("scan", x, axis);
  if (!is_float(x.dtype())) x = cast(x, DType::i64);
  if (x.rank() == 0 || x.size(axis) == 1) return of_one_term(op, x);
  // As in PyTorch, the running value is one size wider than the elements.
  const Value wide = x.dtype() == DType::f32 ? cast(x, DType::f64) : widen(x);
  return cast(x.graph().add(Op::scan, {wide}, {{"with", to_string(op)}, {"axis", Sym(axis)}}),
              x.dtype());
}

}  // namespace tilestitch::ops
