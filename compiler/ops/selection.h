#pragma once

#include <utility>

#include "compiler/ops/sources.h"

// Operators that find positions by looking at the elements.
namespace tilestitch::ops {

/// The positions of the first `count` elements along an axis, were they sorted. Equal ones keep
/// their order, and NaN is the greatest.
Value sort_order(Value x, std::int64_t axis, bool descending, const Sym& count);
/// Those elements, and their positions.
std::pair<Value, Value> top_k(Value x, std::int64_t axis, bool descending, const Sym& count);

/// The positions of a matrix's rows, were they sorted like words.
Value order_of_rows(Value rows);
/// For each row of a matrix, whether it differs from the row before it.
Value starts_of_runs(Value rows);
struct Runs {
  Value firsts;   ///< For each run, where its first element was before sorting.
  Value inverse;  ///< For each of those places, its run.
  Value counts;
};
/// The `count` runs among elements that were taken in this order.
Runs runs_of(Value order, Value starts, const Sym& count);

/// An i64 of rank 0.
Value count_nonzero(Value x);
/// The indices of the elements that are not zero, as [count, rank]. `count` is how many there are.
Value nonzero(Value x, const Sym& count);

/// x, with the first elements of `source` where the mask is true.
Value masked_scatter(Value x, Value mask, Value source);

}  // namespace tilestitch::ops
