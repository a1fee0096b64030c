#include "distributed/gpu_links.h"

#include "base/check.h"
#include "runtime/comm/nccl.h"

namespace tilestitch::detail {

void GpuLinks::run(const std::vector<Member>& members,
                   const std::function<void(const Body&)>& run_ranks, const Body& body) {
  const std::scoped_lock lock(running_);
  groups_.resize(members.size());
  std::vector<void*> streams;
  streams.reserve(members.size());
  for (const Member& member : members) streams.push_back(UseStream::current(member.device));
  std::vector<std::exception_ptr> causes(members.size());
  try {
    run_ranks([&](std::size_t local, const Communicator& hosts) {
      const UseStream stream(members[local].device, streams[local]);
      try {
        body(local, {hosts.groups, hosts.timeout, groups_for(local, members[local], hosts)});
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
  for (auto axis = std::ssize(groups); axis < std::ssize(member.coordinate); ++axis)
    groups.push_back(nccl::connect(hosts, axis, member.coordinate[axis], member.device));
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
