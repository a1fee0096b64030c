#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// An index for each leading axis, or nothing to take the whole axis: x[i, :, j] in NumPy.
using Subscripts = std::vector<std::optional<Value>>;

/// NumPy's advanced indexing. With `wrap`, negative indices count from the end.
Value index(Value x, const Subscripts& subscripts, bool wrap);
/// numpy.take: the axes of `indices` replace that one of x. Negative ones count from the end.
Value take_along(Value x, std::int64_t axis, Value indices);
/// The rows of a table. Unlike other lookups it is marked as one that a low precision may quantise.
Value embedding(Value table, Value rows, bool wrap = false);
/// A copy of x in which those elements are replaced by `updates`, or combined with them.
Value index_put(Value x, const Subscripts& subscripts, Value updates, std::optional<Op> combine,
                bool wrap);
/// The columns of what nonzero() gives: one subscript for each axis of its mask.
Subscripts subscripts_at(Value positions);

/// Like pad(), but it adds copies of the elements at the edges.
Value pad_with_edges(Value x, const Shape& before, const Shape& after);

/// A copy of x in which `part` replaces the slice that starts at `start`. Set `in_place` if
/// the result is to update the input x, so that only the part needs to be written.
Value update_slice(Value x, Value part, std::int64_t axis, const Sym& start, bool in_place,
                   const Sym& step = 1);

/// torch.gather: the result has the shape of `indices`, which replace the position along `axis`.
Value gather(Value x, std::int64_t axis, Value indices);
/// torch.scatter, the inverse of gather.
Value scatter(Value x, std::int64_t axis, Value indices, Value updates, std::optional<Op> combine);

}  // namespace tilestitch::ops
