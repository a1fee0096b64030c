#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "base/locks.h"
#include "runtime/comm/communicator.h"

namespace tilestitch::detail {

/// The NCCL groups of a mesh's ranks in this process. They are made at their first use, and again
/// after a failure, which ends them all.
class GpuLinks {
 public:
  struct Member {
    Device device;
    Sizes coordinate;
  };
  using Body = std::function<void(std::size_t local, const Communicator&)>;

  /// Runs `body` for each member, on the caller's stream for its GPU. `run_ranks` runs what it is
  /// given for each, with the communicator of their hosts.
  void run(const std::vector<Member>& members, const std::function<void(const Body&)>& run_ranks,
           const Body& body);

 private:
  using Groups = std::vector<std::shared_ptr<Group>>;

  Groups groups_for(std::size_t local, const Member& member, const Communicator& hosts);
  void abandon_all();

  InterruptibleMutex running_;  ///< All ranks must start their collectives in one order.
  std::mutex mutex_;
  std::vector<Groups> groups_;  ///< By member.
  bool has_failed_ = false;
};

}  // namespace tilestitch::detail
