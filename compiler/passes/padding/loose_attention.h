#pragma once

#include "compiler/ir/graph.h"

namespace tilestitch::ir::padding {

/// Finds the masked attention that find_attention() leaves, because as one operator it rounds
/// otherwise: with a bias beside its mask, a scale that is no literal, or scores in 16 bits.
Graph find_loose_attention(const Graph& graph);

}  // namespace tilestitch::ir::padding
