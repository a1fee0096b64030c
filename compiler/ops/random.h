#pragma once

#include "compiler/ops/sources.h"

// Counter-based random numbers. Each element is a function of a key, an i64 of rank 0, and of its
// own position, so neither tiling nor threads change it.
namespace tilestitch::ops {

/// One of many independent keys that a seed gives.
Value random_key(Value seed, std::int64_t stream);

Value random_bits(Value key, const Shape& shape);
/// From 0 up to 1, which is left out.
Value uniform(Value key, const Shape& shape, DType dtype);
Value normal(Value key, const Shape& shape, DType dtype);
/// From `low` up to `high`, which is left out.
Value random_integers(Value key, const Shape& shape, Value low, Value high);
/// True with the given probability, which broadcasts to `shape`.
Value bernoulli(Value key, const Shape& shape, Value probability);
/// For each row of weights, `count` positions that are drawn in proportion to them.
Value categorical(Value key, Value weights, const Sym& count);

/// Zeroes the elements that are not `kept`, and scales the others to make up for it.
Value dropout(Value x, Value kept, double probability);

}  // namespace tilestitch::ops
