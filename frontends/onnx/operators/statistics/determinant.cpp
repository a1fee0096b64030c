// Det, by Gaussian elimination with partial pivoting. An iteration takes one column of every
// matrix.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// It carries the matrices, and the products of their pivots as [..., 1, 1].
Iteration eliminate_column(Builder& body, Value number, const std::vector<Value>& carried) {
  const Value matrices = carried[0];
  const auto column_of = [&](Value it) {
    return ops::take_along(it, -1, ops::reshape(number, {1}));
  };
  const Value rows = ops::iota(body.graph(), {matrices.size(-2), 1}, 0);
  const Value magnitudes = ops::where(ops::less(rows, number), ops::like(matrices, -1.0),
                                      ops::unary(Op::abs, column_of(matrices)));
  const Value best = ops::position_of(Op::max, magnitudes, -2, true);
  const Value displaced = ops::take_along(matrices, -2, ops::reshape(number, {1}));
  const Value pivot_row = ops::gather(matrices, -2, ops::expand(best, displaced.shape()));
  const Value pivot = column_of(pivot_row);
  // The rows down to this one are never read again, so the swap need only go one way.
  const Value swapped = ops::where(ops::equal(rows, best), displaced, matrices);
  const Value zero = ops::like(pivot, 0.0);
  const Value factors = ops::where(ops::equal(pivot, zero), zero, column_of(swapped) / pivot);
  return {{swapped - factors * pivot_row,
           carried[1] * ops::where(ops::equal(best, number), pivot, -pivot)}};
}

Operands determinant(Call& call) {
  expect_rank(call[0], 2);
  const Sym side = call[0].size(-2);
  const Value x = call.builder().with_size(float_input(call, 0), -1, side);
  const Shape batch = batch_of(x);
  const Value ones = ops::expand(ops::like(x, 1.0), concatenated(batch, {1, 1}));
  const Iteration last =
      repeat(call.builder(), ops::size_value(call.graph(), side), {x, ones}, eliminate_column);
  return {ops::cast(ops::reshape(last.carried[1], batch), call[0].dtype())};
}

}  // namespace

Operators determinant_operators() { return {{"Det", determinant}}; }

}  // namespace tilestitch::onnx
