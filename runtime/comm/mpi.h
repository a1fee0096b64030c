#pragma once

#include <vector>

#include "runtime/comm/group.h"

// Open MPI, loaded at the first use. It is initialised then, unless the program has done that.
namespace tilestitch::mpi {

/// Its handle from dlopen(), or null.
void* library();

std::int64_t world_rank();
std::int64_t world_size();

/// Waits for every process, however long one takes to come. `timeout` is for one that came and
/// left. Unlike split_world() it can be interrupted, so call it first.
void meet_all(std::chrono::seconds timeout);

/// Every process calls it. Those with the same `line` form a group, in the order of `member`. A
/// negative line gives none.
std::shared_ptr<Group> split_world(std::int64_t line, std::int64_t member);

}  // namespace tilestitch::mpi
