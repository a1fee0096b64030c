#pragma once

#include "runtime/sequence.h"

namespace tilestitch::cpu {

/// Runs the launches on the team, one after another, and throws the first fault.
void run(const Sequence& sequence);

}  // namespace tilestitch::cpu
