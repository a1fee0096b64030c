#pragma once

#include "compiler/ops/quantized.h"
#include "runtime/target.h"

// Products in which each row takes one of several matrices, as in a mixture of experts.
namespace tilestitch::ops {

/// The rows of x before ends[0] times matrices[0], those from there to ends[1] times matrices[1],
/// and so on. Rows after the last end give zeros. It is spelled as a product with a gather.
Value grouped_matmul(Value x, Value matrices, Value ends);

// These make an Op::routed_matmul, for a CPU. `a` is [..., rows, depth], `matrices` is
// [count, depth, columns], and `routes` is [..., rows].

Value routed_matmul(Value a, Value matrices, Value routes);

/// The same, with the matrices in the panels that packed_matmul() would read.
Value packed_routed_matmul(Value a, Value matrices, Value routes, const Target& target,
                           int parts = 1);

/// Like quantized_matmul(). The weights have the columns of `count` matrices, one after another.
Value quantized_routed_matmul(Value a, const Quantized& weights, const Sym& count, Value routes,
                              const Target& target);

}  // namespace tilestitch::ops
