#pragma once

#include "compiler/spmd/sharding.h"

namespace tilestitch::sharding {

/// One step from a sharding to another, along one mesh axis.
struct Move {
  /// Without one, the step is local: it slices, or it makes a value partial.
  std::optional<Collective> collective;
  std::int64_t mesh_axis = 0;
  /// These have the same factors, and so need not be canonical.
  Sharding before;
  Sharding after;
};

std::vector<Move> plan_moves(const Sharding& from, const Sharding& to, const Sizes& mesh);

/// The bytes that the busiest rank sends, on a ring.
double bytes_sent(const Move& move, ir::Value value, const Sizes& mesh);

}  // namespace tilestitch::sharding
