#pragma once

#include <optional>

#include "distributed/lockstep.h"
#include "tilestitch/mesh.h"

namespace tilestitch::detail {

/// One process's way through a call that all ranks make. However it fails, they are afterwards all
/// in step, or the mesh has failed for all. Calls may be nested.
class ShardedCall {
 public:
  /// The ranks of a collective call meet in Ranks::agree() before any data moves. Those of a local
  /// one, such as distribute_tensor(), never meet.
  enum class Kind : std::uint8_t { collective, local };

  /// `mesh` must outlive it.
  ShardedCall(const Mesh& mesh, Kind kind, std::optional<int> timeout = std::nullopt);

  /// Unless it is an interruption, this waits for the others if they have yet to meet.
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
  std::int64_t meetings_;  ///< At the start, as is the next.
  std::int64_t failed_calls_;
};

}  // namespace tilestitch::detail
