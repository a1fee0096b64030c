#pragma once

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// Combines the elements along `axes` with add, mul, max, min, bit_and or bit_or. Sums and
/// products of integers and bool are i64. With `keep`, the axes stay, with size 1.
Value reduce(Op op, Value x, const Axes& axes, bool keep);
Value mean(Value x, const Axes& axes, bool keep);
/// Divides by the number of elements less `correction`.
Value variance(Value x, const Axes& axes, double correction, bool keep);
/// log(sum(exp(x))), computed so that exp does not overflow.
Value log_sum_exp(Value x, const Axes& axes, bool keep);
/// The position of the first maximum or minimum. NaN beats every number.
Value position_of(Op extreme, Value x, std::int64_t axis, bool keep);
/// The running sum or product along an axis.
Value scan(Op op, Value x, std::int64_t axis);

}  // namespace tilestitch::ops
