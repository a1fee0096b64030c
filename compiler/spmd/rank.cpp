#include "compiler/spmd/rank.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::sharding {

ir::Value padded_to(ir::Value x, std::int64_t axis, const Sym& length, Number fill) {
  Shape border = x.shape();
  border[axis] = length - border[axis];
  return border[axis] == 0 ? x : ops::concat({x, ops::expand(ops::like(x, fill), border)}, axis);
}

Number neutral(ir::Op combiner, DType dtype) {
  return combiner == ir::Op::add && is_float(dtype) ? -0.0 : identity_of(combiner, dtype).value();
}

}  // namespace tilestitch::sharding
