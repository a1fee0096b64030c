#pragma once

#include "runtime/comm/group.h"

namespace tilestitch {

/// If all members are on one host, a group that passes small collectives through shared memory and
/// the others to `engine`. Otherwise `engine` itself. Every member calls it.
///
/// It is for engines that use sockets and threads of their own, which wait for a core when every
/// core has a rank.
std::shared_ptr<Group> through_shared_memory(std::shared_ptr<Group> engine, std::int64_t member,
                                             std::chrono::seconds timeout);

}  // namespace tilestitch
