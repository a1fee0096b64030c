// Reductions, scans and sorting.
#include "compiler/ops/reductions.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

template <Op op>
Value combined(Value x, const Axes& axes, bool keep) {
  if (element_count(take(x.shape(), axes)) != 0) return ops::reduce(op, x, axes, keep);
  const Number nothing = ir::identity_of(ops::for_dtype(op, x.dtype()), x.dtype()).value();
  return ops::expand(ops::like(x, nothing), ops::reduce(Op::add, x, axes, keep).shape());
}

Value as_real(Value x) { return is_float(x.dtype()) ? x : ops::cast(x, DType::f64); }

Value average(Value x, const Axes& axes, bool keep) { return ops::mean(as_real(x), axes, keep); }

Value sum_of_squares(Value x, const Axes& axes, bool keep) {
  return ops::reduce(Op::add, x * x, axes, keep);
}

Value l1_norm(Value x, const Axes& axes, bool keep) {
  return ops::reduce(Op::add, ops::unary(Op::abs, x), axes, keep);
}

Value l2_norm(Value x, const Axes& axes, bool keep) {
  return ops::unary(Op::sqrt, sum_of_squares(as_real(x), axes, keep));
}

Value log_of_sum(Value x, const Axes& axes, bool keep) {
  return ops::unary(Op::log, ops::reduce(Op::add, as_real(x), axes, keep));
}

Value log_sum_exp(Value x, const Axes& axes, bool keep) {
  if (element_count(take(x.shape(), axes)) == 0) return log_of_sum(x, axes, keep);
  return ops::log_sum_exp(as_real(x), axes, keep);
}

template <Value (*reduce)(Value, const Axes&, bool)>
Operands reduction(Call& call) {
  const Value x = call[0];
  Axes axes = call.axes(1, x.rank()).value_or(Axes{});
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
  return {ops::cast(reduce(ops::widen(x), axes, call.flag("keepdims", true)), x.dtype())};
}

template <Op extreme>
Operands position_of(Call& call) {
  const Value x = call[0];
  const std::int64_t axis = call.axis("axis", x.rank(), 0);
  const bool keep = call.flag("keepdims", true);
  if (!call.flag("select_last_index")) return {ops::position_of(extreme, x, axis, keep)};
  return {ops::size_value(call.graph(), x.size(axis) - 1) -
          ops::position_of(extreme, ops::flip(x, {axis}), axis, keep)};
}

template <Op op>
Operands cumulative(Call& call) {
  Value x = call[0];
  const std::int64_t axis = axis_among(call.builder().integers(call[1]).at(0), x.rank());
  const Axes flipped = call.flag("reverse") ? Axes{axis} : Axes{};
  x = ops::flip(x, flipped);
  if (call.flag("exclusive")) {
    Shape before(x.rank(), 0);
    Shape after(x.rank(), 0);
    before[axis] = 1;
    after[axis] = -1;
    x = ops::pad(x, before, after, ir::identity_of(op, x.dtype()).value());
  }
  return {ops::cast(ops::flip(ops::scan(op, x, axis), flipped), x.dtype())};
}

Operands top_k(Call& call) {
  constexpr std::int64_t kTypicalCount = 8;
  const Value x = call[0];
  const Sym count =
      call.has("k") ? call.integer("k") : call.builder().sizes(call[1], kTypicalCount).at(0);
  const auto [values, positions] =
      ops::top_k(x, call.axis("axis", x.rank(), -1), call.flag("largest", true), count);
  return {values, positions};
}

constexpr std::string_view kOfReductions = "axes keepdims noop_with_empty_axes";
constexpr std::string_view kOfPositions = "axis keepdims select_last_index";

}  // namespace

Operators reduction_operators() {
  return {
      {"ReduceSum", reduction<combined<Op::add>>, kOfReductions},
      {"ReduceProd", reduction<combined<Op::mul>>, kOfReductions},
      {"ReduceMax", reduction<combined<Op::max>>, kOfReductions},
      {"ReduceMin", reduction<combined<Op::min>>, kOfReductions},
      {"ReduceMean", reduction<average>, kOfReductions},
      {"ReduceSumSquare", reduction<sum_of_squares>, kOfReductions},
      {"ReduceL1", reduction<l1_norm>, kOfReductions},
      {"ReduceL2", reduction<l2_norm>, kOfReductions},
      {"ReduceLogSum", reduction<log_of_sum>, kOfReductions},
      {"ReduceLogSumExp", reduction<log_sum_exp>, kOfReductions},
      {"ArgMax", position_of<Op::max>, kOfPositions},
      {"ArgMin", position_of<Op::min>, kOfPositions},
      {"CumSum", cumulative<Op::add>, "exclusive reverse"},
      {"CumProd", cumulative<Op::mul>, "exclusive reverse"},
      {"TopK", top_k, "axis k largest sorted"},
  };
}

}  // namespace tilestitch::onnx
