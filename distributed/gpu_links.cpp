#include "distributed/gpu_links.h"

#include "base/check.h"
#include "distributed/launch_gate.h"
#include "runtime/comm/nccl.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::detail {

void GpuLinks::run(const std::vector<Member>& members,
                   const std::function<void(const Body&)>& run_ranks, const Body& body) {
  // Two meshes of threads must not start their collectives in different orders on two GPUs.
  static InterruptibleMutex running_any;
  const std::scoped_lock lock(members.size() > 1 ? running_any : running_);
  groups_.resize(members.size());
  std::vector<void*> streams;
  std::vector<Sizes> coordinates;
  for (const auto& [device, coordinate] : members) {
    streams.push_back(cuda::stream_for_any_thread(UseStream::current(device)));
    coordinates.push_back(coordinate);
  }
  LaunchGate gate(std::move(coordinates));
  std::vector<std::exception_ptr> causes(members.size());
  try {
    run_ranks([&](std::size_t local, const Communicator& hosts) {
      const UseStream stream(members[local].device, streams[local]);
      try {
        const Groups groups = groups_for(local, members[local], hosts);
        body(local, {hosts.groups, hosts.timeout, gate.before(groups, local, hosts.timeout)});
        gate.leave(local);
      } catch (const CollectiveError&) {
        abandon_all();
        throw;
      } catch (...) {
        causes[local] = std::current_exception();
        abandon_all();
        throw;
      }
    });
  } catch (...) {
    groups_.clear();
    has_failed_ = false;
    // The others may have been quicker to throw than the rank that stopped them.
    for (const std::exception_ptr& cause : causes) {
      if (cause) std::rethrow_exception(cause);
    }
    throw;
  }
}

GpuLinks::Groups GpuLinks::groups_for(std::size_t local, const Member& member,
                                      const Communicator& hosts) {
  Groups groups = groups_[local];
  if (groups.empty()) groups = nccl::connect(hosts, member.coordinate, member.device);
  const std::scoped_lock lock(mutex_);
  if (has_failed_) fail<CollectiveError>("another rank has stopped");
  return groups_[local] = groups;
}

void GpuLinks::abandon_all() {
  const std::scoped_lock lock(mutex_);
  has_failed_ = true;
  for (const Groups& groups : groups_) {
    for (const auto& group : groups) group->abandon({});
  }
}

}  // namespace tilestitch::detail
