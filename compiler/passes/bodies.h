#pragma once

#include <functional>

#include "compiler/passes/freeze.h"

// What lets the bodies of cond and while_loop be compiled as well as any other graph.
namespace tilestitch::ir {

inline bool runs_bodies(const Node& node) {
  return node.op == Op::cond || node.op == Op::while_loop;
}

/// Gives each body the weights themselves, marked as such, in place of what was computed from them.
/// Passes then find in it what they would outside.
Graph move_weights_into_bodies(const Graph& graph);

/// Marks as weights the right operands of a loop's products that are the same in each iteration, so
/// that they are packed before it. It must follow the passes that quantise weights.
Graph with_fixed_factors(const Node& loop, const Graph& body);

/// vector_products_to_sums() for a loop's body. Small weights get panels too, since all iterations
/// share those, and an epilogue then runs on whole vectors.
Graph vector_products_in_loop(const Graph& body, const Target& target);

/// Gets a step and one of its bodies, and splits that.
using BodySplitter = std::function<FrozenGraph(const Node& step, const Graph& body)>;

/// Replaces each body by its main graph, and computes its preparations before the step. Operands
/// that no body reads any more are dropped.
Graph prepare_outside_bodies(const Graph& graph, const BodySplitter& split);

/// The body of a while_loop as a graph that updates the inputs that it carries. It returns the test
/// of their new values, unless that has steps.
Graph iteration_of(const Node& loop);

}  // namespace tilestitch::ir
