#include "frontends/onnx/operators/transformers/operands.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {

void expect_default(const Call& call, std::string_view attribute, std::int64_t value) {
  if (const std::int64_t given = call.integer(attribute, value); given != value)
    fail("the attribute '{}' is {}, but only {} is supported", attribute, given, value);
}

Sym width_of_parts(Builder& builder, Value x, const Sym& parts) {
  expect_rank(x, 1);
  if (parts == 0 || provably_at_most(1, mod(x.size(-1), parts)))
    fail("the last axis of {} does not divide into {} equal parts", x.type(), parts);
  const Sym width = floor_div(x.size(-1), parts);
  builder.equate(x.size(-1), width * parts);
  return width;
}

Value fitted_to(Builder& builder, Value x, const Shape& shape) {
  expect_rank(x, 0, std::ssize(shape));
  const Value whole = ops::expand(ops::like(x, 0.0), shape);
  for (std::int64_t i = 1; i <= std::min(x.rank(), std::ssize(shape)); ++i) {
    // Only a graph of its own could repeat a dynamic 1 to a measured size, so it must be equal.
    if (x.size(-i) != 1 && x.graph().depends_on_data(shape.end()[-i]))
      x = builder.with_size(x, -i, shape.end()[-i]);
  }
  x = builder.reconciled({whole, x}).back();
  x = ops::reshape(x, concatenated(Shape(shape.size() - x.rank(), 1), x.shape()));
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) != 1) x = builder.with_size(x, axis, shape[axis]);
  }
  return x;
}

Value with_bias(Builder& builder, Value x, std::optional<Value> bias) {
  return bias ? x + ops::cast(fitted_to(builder, *bias, x.shape()), x.dtype()) : x;
}

Value rows_at(Value table, Value positions) {
  expect_rank(table, 2, 2);
  return ops::index(table, {positions}, false);
}

Value result_of(std::string_view op, Call call) {
  return call.to(*find_operator(op)).front().plain();
}

}  // namespace tilestitch::onnx
