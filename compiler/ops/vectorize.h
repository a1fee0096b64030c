#pragma once

#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// Computes an output of `body` at every point of a grid, as vmap does. Its first inputs are
/// scalars, and take their elements of the `varying` values, which have the grid's rank and
/// broadcast to it. The others take the `fixed` values. It rounds nothing to 16-bit floats.
Value at_each_point(const Graph& body, int output, const std::vector<Value>& varying,
                    const std::vector<Value>& fixed);

/// The sum of that output over all the points. They add what they scatter straight into it.
Value sum_over_points(const Graph& body, int output, const std::vector<Value>& varying,
                      const std::vector<Value>& fixed);

}  // namespace tilestitch::ops
