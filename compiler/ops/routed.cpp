#include "compiler/ops/routed.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/panels.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "runtime/engine.h"

namespace tilestitch::ops {
namespace {

Value as_column(Value x) { return reshape(x, concatenated(x.shape(), {1})); }

/// A left operand that is like `a`, for a plain product that is built only for its panels.
Value stand_in_for(Value a, const Shape& batch) {
  return expand(like(a, 0.0), concatenated(batch, {1, a.size(-1)}));
}

/// Reads the panels of a plain product as those of `count` matrices.
Value on_panels_of(Value plain, Value a, const Sym& count, const Sym& columns, Value routes) {
  const Value panels = plain.node->operands[1];
  return a.graph().add(
      Op::routed_matmul,
      {a, reshape(panels, {count, -1, panels.size(-2), panels.size(-1)}), as_column(routes)},
      plain.node->attributes, {plain.dtype(), concatenated(routes.shape(), {columns})});
}

/// `groups` is [count, columns, bytes].
Value routed_over_nibbles(Value a, Value groups, Value routes, const Target& target) {
  const Sym& columns = groups.size(1);
  // Each matrix starts a new panel.
  const Sym spare = mod(-columns, int8_engine(target)->panel_columns(target));
  const Value padded = pad(groups, {0, 0, 0}, {0, spare, 0}, 0.0);
  const Value plain =
      packed_matmul_of_nibbles(stand_in_for(a, {}), reshape(padded, {-1, groups.size(2)}), target);
  return on_panels_of(plain, a, groups.size(0), columns, routes);
}

}  // namespace

Value grouped_matmul(Value x, Value matrices, Value ends) {
  if (x.rank() != 2 || matrices.rank() != 3 || ends.shape() != Shape{matrices.size(0)} ||
      !is_integer(ends.dtype()) || matrices.size(0) == 0) {
    fail("grouped_matmul({}, {}, {}): it takes rows, some matrices, and an integer for each matrix",
         x.type(), matrices.type(), ends.type());
  }
  Graph& graph = x.graph();
  const Sym last = ends.size(0) - 1;
  const Value rows = iota(graph, {x.size(0), 1}, 0);
  const Value passed = reduce(Op::add, elementwise(Op::le, {ends, rows}), {1}, false);
  const Value routes = elementwise(Op::min, {passed, size_value(graph, last)});
  const Value found = index(transpose(matrices, 1, 2), {routes}, false);
  const Value chosen = graph.add(Op::gather, found.node->operands, {{"sorted", Sym(1)}});
  // With the rows as columns, a target that cannot route sums in place, and copies no matrix.
  const Value product = reshape(matmul(chosen, as_column(x)), {x.size(0), matrices.size(2)});
  return where(less(rows, slice(ends, 0, last, 1)), product, like(product, 0.0));
}

Value routed_matmul(Value a, Value matrices, Value routes) {
  return a.graph().add(Op::routed_matmul, {a, matrices, as_column(routes)});
}

Value packed_routed_matmul(Value a, Value matrices, Value routes, const Target& target, int parts) {
  const Sym& count = matrices.size(0);
  const Value plain = packed_matmul(stand_in_for(a, {count}), matrices, target, parts);
  return on_panels_of(plain, a, count, matrices.size(2), routes);
}

Value quantized_routed_matmul(Value a, const Quantized& weights, const Sym& count, Value routes,
                              const Target& target) {
  const auto chosen = [&](Value by_column) {
    return index(reshape(by_column, {count, -1}), {routes}, false);
  };
  const Value codes = reshape(weights.codes, {count, -1, weights.codes.size(1)});
  const Value integers = integers_of(codes);
  Value sums = codes.dtype() == DType::i8
                   ? packed_routed_matmul(a, transpose(integers, 1, 2), routes, target)
                   : routed_over_nibbles(a, codes, routes, target);
  if (a.dtype() == DType::u8) {
    const Value totals = cast(reduce(Op::add, integers, {2}, false), DType::i32);
    sums = sums - chosen(totals * like(totals, kZeroPoint));
  }
  return cast(sums, DType::f32) * chosen(weights.scales);
}

}  // namespace tilestitch::ops
