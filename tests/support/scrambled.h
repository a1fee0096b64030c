#pragma once

#include "tests/support/harness.h"

namespace tilestitch::test {

/// Every integer of the dtype, or for i16 of nine bits, in an order that no tile repeats.
inline ir::Value scrambled(Graph& graph, const Shape& shape, DType dtype) {
  const ir::Value seeds = input(graph, shape, DType::i64);
  const ir::Value position = ops::iota(graph, shape, 0) * ops::like(seeds, std::int64_t{1000}) +
                             ops::iota(graph, shape, 1);
  const ir::Value bits = ops::elementwise(Op::threefry, {seeds, position});
  return ops::cast(dtype == DType::i16 ? ops::with_number(Op::rem, bits, std::int64_t{256}) : bits,
                   dtype);
}

}  // namespace tilestitch::test
