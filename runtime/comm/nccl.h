#pragma once

#include "runtime/comm/communicator.h"

// NCCL, loaded at the first use.
namespace tilestitch::nccl {

/// From dlopen(), or null.
void* handle();

/// Joins this rank's GPU to those of the other ranks along a mesh axis, where it is number
/// `member`. They all call it, and find each other through `hosts`.
std::shared_ptr<Group> connect(const Communicator& hosts, std::int64_t axis, std::int64_t member,
                               Device device);

}  // namespace tilestitch::nccl
