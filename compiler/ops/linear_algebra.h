#pragma once

#include <optional>
#include <utility>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// torch.matmul: vectors, matrices, and batches of matrices that broadcast.
Value matmul(Value a, Value b);

/// softmax(scale * query keyᵀ + mask) value, over the last two axes.
///
/// A bool mask says which keys may be seen, and a query that sees none gets zeros. With `causal`,
/// query i sees the keys up to i. Keys and values may have fewer heads (axis -3) than the queries,
/// which then share them in groups. The default scale is 1 / sqrt(width).
Value attention(Value query, Value key, Value value, std::optional<Value> mask, bool causal,
                std::optional<double> scale);

/// The same, and the log-sum-exp of each query's scores.
std::pair<Value, Value> attention_with_lse(Value query, Value key, Value value,
                                           std::optional<Value> mask, bool causal,
                                           std::optional<double> scale);

/// Attention's operands, the queries first, with shared heads repeated and the batches broadcast.
std::vector<Value> with_equal_batches(std::vector<Value> operands);
/// What a mask adds to scores of that dtype.
Value additive_mask(Value mask, DType dtype);
/// The output and the log-sum-exp of a primitive with the flag `lse`.
std::pair<Value, Value> apart_from_lse(Value both);

}  // namespace tilestitch::ops
