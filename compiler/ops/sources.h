#pragma once

#include <optional>
#include <string>

#include "compiler/ir/graph.h"

/// Functions that add operators to a graph, for every front end. They broadcast, promote and take
/// negative axes as PyTorch does, and they expand composite operators into primitives.
namespace tilestitch::ops {

using ir::Graph;
using ir::Op;
using ir::Type;
using ir::Value;

/// A weight is an input that is expected to stay the same from call to call.
Value input(Graph& graph, Type type, Shape strides, bool weight = false);

/// An input of a body that is to take `outer`. It has the strides of `outer`, which saves a copy.
Value input_for(Graph& body, Value outer);

/// Keeps a copy of `data` in the graph.
Value constant(Graph& graph, const Tensor& anywhere);

/// One number, of rank 0.
Value literal(Graph& graph, Number value, DType dtype);
/// A size as an i64 of rank 0.
Value size_value(Graph& graph, const Sym& size);
/// The number in every element of `x`, if it is a literal or a view of one.
std::optional<Number> as_literal(Value x);

/// An i64 tensor of this shape in which every element is its own position along `axis`.
Value iota(Graph& graph, const Shape& shape, std::int64_t axis);

/// The same elements in memory of their own, laid out as the host expects them.
Value copy(Value x, Shape strides);

/// The same elements. In a sharded program they have these placements, which are given as text.
Value constrain(Value x, const std::string& placements);

/// An operator that the host runs. `callee` tells it which, and `strides` has each result's. The
/// measured symbols in `binds` take their values from the shapes of the results.
std::vector<Value> external(Graph& graph, std::int64_t callee, std::string name, std::string reason,
                            std::vector<Value> operands, std::vector<Type> results,
                            const std::vector<Shape>& strides, const Shape& binds = {});
/// Marks the latest node, an extern one, as the start of a collective or the wait for one. It is
/// then no break, and keeps its place among the kernels.
void mark_communication(Graph& graph, bool awaits);

}  // namespace tilestitch::ops
