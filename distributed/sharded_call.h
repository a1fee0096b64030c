#pragma once

#include <optional>

#include "distributed/lockstep.h"
#include "tilestitch/mesh.h"

namespace tilestitch::detail {

/// Handles the failures of a call that all ranks make. Afterwards either all ranks are ready for
/// the same next call, or the mesh has failed for all of them. Calls may be nested.
class ShardedCall {
 public:
  /// In a collective call, the ranks compare their calls with Ranks::agree() before any data moves.
  /// In a local one, such as distribute_tensor(), they never communicate.
  enum class Kind : std::uint8_t { collective, local };

  /// `mesh` must outlive it.
  ShardedCall(const Mesh& mesh, Kind kind, std::optional<int> timeout = std::nullopt);

  /// Tells the other ranks of a failure. If they have not compared their calls yet, it waits to
  /// take part in that, unless the failure is an interruption.
  void leave(const Cause& cause) const;

  template <class Action>
  auto run(const Action& action) const {
    try {
      return action();
    } catch (...) {
      leave(Cause::current());
      throw;
    }
  }

 private:
  const Ranks& ranks_;
  Lockstep* lockstep_;  ///< Null if this process has no other to keep up with.
  Kind kind_;
  std::optional<int> timeout_;
  std::int64_t comparisons_;  ///< This and `failed_calls_` are the counts when the call began.
  std::int64_t failed_calls_;
};

}  // namespace tilestitch::detail
