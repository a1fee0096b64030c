#pragma once

#include <vector>

#include "compiler/ops/sources.h"

// Whole operators, such as a convolution, stay one node so that passes need not know how it is
// spelled.
namespace tilestitch::ops {

/// A convolution of an x that is already padded, in primitives. The result has this shape.
Value convolve(Value x, Value weight, const Shape& steps, const Shape& dilation, const Sym& groups,
               const Shape& shape);

/// Shifts each row so that its maximum is 0, where exp cannot overflow.
Value below_peak(Value x, std::int64_t axis);

/// The primitives that compute a whole operator, or ruled attention, from these operands, in their
/// graph.
Value decompose(const ir::Node& node, const std::vector<Value>& operands);

/// Whether there is a whole operator in the graph, or in its bodies.
bool has_whole_operators(const Graph& graph);

/// Decomposes all of them, in bodies too. With `kept`, it leaves the bodies, and the values whose
/// ids are set.
Graph decompose(const Graph& graph, const std::vector<bool>& kept = {});

}  // namespace tilestitch::ops
