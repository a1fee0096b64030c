#pragma once

#include "frontends/cpp/tracer/recording.h"
#include "tilestitch/jit.h"

namespace tilestitch::detail {

/// The graph with an extern node for each operator that is refused, by itself or with its subgraph.
/// It adds to `externs` the functions that interpret them.
ir::Graph leave_to_interpreter(const ir::Graph& graph, const Lowering& lowering, int min_ops,
                               std::vector<Extern>& externs);

}  // namespace tilestitch::detail
