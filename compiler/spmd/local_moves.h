#pragma once

#include "compiler/spmd/moves.h"
#include "compiler/spmd/rank.h"

// What one rank computes for a move, around the collective if there is one.
namespace tilestitch::sharding {

/// A move without a collective, or along a mesh axis of one rank.
ir::Value move_locally(ir::Value x, const Move& move, const Rank& rank);

/// The operand of the move's collective: padded, and with a block for each rank if it scatters.
ir::Value to_blocks(ir::Value x, const Move& move, const Rank& rank);
ir::Value from_blocks(ir::Value blocks, DType dtype, const Move& move, const Rank& rank);

}  // namespace tilestitch::sharding
