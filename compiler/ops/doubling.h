#pragma once

#include "compiler/ops/sources.h"

// Operators that take a step for each bit of a length.
namespace tilestitch::ops {

/// For each value, how many elements of `sorted` are less, or with `counts_equal` not greater. The
/// search is along the last axis. `sorted` is one row, or has one for each row of the values.
Value search_sorted(Value sorted, Value values, bool counts_equal);

/// log(cumsum(exp(x))), computed so that exp neither overflows nor vanishes.
Value log_cumulative_sum_exp(Value x, std::int64_t axis);

}  // namespace tilestitch::ops
