#include "frontends/onnx/operators/basic/agreement.h"

#include <numeric>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"

namespace tilestitch::onnx {

Value broadcast_and_apply(Call& call, ir::Op op, std::vector<Value> operands) {
  if (operands.end()[-2].dtype() != operands.back().dtype())
    fail("{} and {} must have one dtype", operands.end()[-2].type(), operands.back().type());
  return ops::elementwise(op, call.builder().reconciled(std::move(operands)));
}

Value matrix_product(Builder& builder, Value a, Value b) {
  for (const Value& it : {a, b}) expect_rank(it, 1);
  const std::int64_t depth_axis = b.rank() == 1 ? -1 : -2;
  if (a.size(-1).is_constant() && b.size(depth_axis).is_constant() &&
      a.size(-1) != b.size(depth_axis))
    return ops::matmul(a, b);  // It has the better message.
  const Sym depth = builder.equate(a.size(-1), b.size(depth_axis));
  const std::vector<Value> both = builder.reconciled(
      {builder.with_size(a, -1, depth), builder.with_size(b, depth_axis, depth)}, 2);
  return ops::matmul(both[0], both[1]);
}

Value concatenation(Builder& builder, std::vector<Value> parts, std::int64_t axis) {
  Shape shape = parts.at(0).shape();
  for (const Value& part : parts) {
    expect_rank(part, std::ssize(shape), std::ssize(shape));
    for (const std::int64_t other : all_axes(part.rank(), {axis}))
      shape[other] = builder.equate(shape[other], part.size(other));
  }
  for (Value& part : parts) {
    shape[axis] = part.size(axis);
    part = builder.with_shape(part, shape);
  }
  return ops::concat(std::move(parts), axis);
}

Value stack(Builder& builder, std::vector<Value> parts, std::int64_t axis) {
  for (Value& part : parts) {
    expect_rank(part, axis);
    Shape shape = part.shape();
    shape.insert(shape.begin() + axis, 1);
    part = ops::reshape(part, shape);
  }
  return concatenation(builder, std::move(parts), axis);
}

std::vector<Value> parts_along(Builder& builder, Value x, std::int64_t axis, const Shape& lengths) {
  builder.equate(x.size(axis), std::accumulate(lengths.begin(), lengths.end(), Sym(0)));
  std::vector<Value> parts;
  for (Sym start = 0; const Sym& length : lengths) {
    parts.push_back(ops::slice(x, axis, start, length));
    start += length;
  }
  return parts;
}

}  // namespace tilestitch::onnx
