#pragma once

#include <functional>

#include "runtime/comm/communicator.h"

namespace tilestitch {

/// Runs each rank of a mesh on a thread of its own, and gives it its position in row-major order.
/// If one throws or the host interrupts, the others stop too, and this throws that first error.
void run_ranks_in_threads(const Sizes& mesh, std::chrono::seconds timeout,
                          const std::function<void(std::int64_t, const Communicator&)>& body);

}  // namespace tilestitch
