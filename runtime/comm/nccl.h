#pragma once

#include "runtime/comm/communicator.h"

// NCCL, loaded at the first use.
namespace tilestitch::nccl {

/// From dlopen(), or null.
void* handle();

/// Joins this rank's GPU to those of the other ranks, and gives a group for each mesh axis. They
/// all call it, and find each other through `hosts`.
std::vector<std::shared_ptr<Group>> connect(const Communicator& hosts, const Sizes& coordinate,
                                            Device device);

}  // namespace tilestitch::nccl
