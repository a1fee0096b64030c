#pragma once

#include "tilestitch/tensor.h"

namespace tilestitch::detail {

/// The seed for one call's random numbers: the next of the sequence that manual_seed() restarts.
Tensor draw_seed();

}  // namespace tilestitch::detail
