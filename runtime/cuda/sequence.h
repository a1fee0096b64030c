#pragma once

#include "runtime/sequence.h"

namespace tilestitch::cuda {

/// Queues the launches, or replays them. If any can fault, it waits for the last of those, and
/// throws the first fault.
void run(const Sequence& sequence);

}  // namespace tilestitch::cuda
