#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/comm/group.h"

namespace tilestitch::detail {

/// Ranks that are threads share the driver. Loading code or allocating may wait there for another
/// rank's collective, which in turn waits for this rank to start it. So collectives start only when
/// no rank is doing anything else, and none goes on until all their ranks have started them. Only
/// the hosts meet here: nobody waits for a GPU.
class LaunchGate {
 public:
  using Groups = std::vector<std::shared_ptr<Group>>;

  /// Of the ranks in this process. It serves for one call.
  explicit LaunchGate(std::vector<Sizes> coordinates);

  /// A rank's groups, whose collectives now pass through this gate.
  Groups before(Groups groups, std::size_t local, std::chrono::seconds timeout);
  /// The rank will start no more. One that fails need not say so, as that stops all waits.
  void leave(std::size_t local);

 private:
  class GatedGroup;
  struct Rank {
    Sizes coordinate;
    std::optional<std::size_t> axis{};  ///< Of the collective that it is waiting to start.
    bool has_left = false;
    std::atomic<bool> is_admitted{false};
  };

  void enter(std::size_t local, std::size_t axis, std::chrono::seconds timeout);
  void exit(std::size_t local, std::chrono::seconds timeout);
  void admit();

  std::mutex mutex_;
  std::deque<Rank> ranks_;
  std::atomic<int> admitted_{0};
};

}  // namespace tilestitch::detail
