#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/host.h"

namespace tilestitch::ir {

// The oracle: every primitive in plain scalar C++, sharing nothing with the code generators.

/// Runs a graph, which may write to the inputs that it updates. The results are row-major.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs,
                              Bindings symbols, Host& host);

/// Runs one node that is neither an input nor an update, and adds the symbols that it measures.
std::vector<Tensor> interpret_any(const Node& node, std::vector<Tensor> operands, Bindings& symbols,
                                  Host& host);

/// Computes one node, which is neither an input nor a step, from row-major operands.
Tensor interpret_node(const Node& node, const std::vector<Tensor>& operands,
                      const Bindings& symbols);

/// Computes one element of an elementwise operator whose result has type `dtype`.
Number interpret_element(Op op, const std::vector<Number>& operands, DType dtype);

}  // namespace tilestitch::ir
