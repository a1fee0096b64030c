#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/host.h"

namespace tilestitch::ir {

// The oracle: every primitive in plain scalar C++, sharing nothing with the code generators.

/// Runs a graph. The results are row-major.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs,
                              const Bindings& symbols, Host& host);

/// Computes one node, which is neither an input nor extern.
Tensor interpret_node(const Node& node, const std::vector<Tensor>& operands,
                      const Bindings& symbols);

/// Computes one element of an elementwise operator whose result has type `dtype`.
Number interpret_element(Op op, const std::vector<Number>& operands, DType dtype);

}  // namespace tilestitch::ir
