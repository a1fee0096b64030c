#pragma once

#include "compiler/fusion/kernel.h"

namespace tilestitch::fusion {

bool can_interleave_rows(const Kernel& kernel, int streams);

/// Cuts the first outer loop into that many equal parts. Each new row does one row of each part.
Kernel interleave_rows(const Kernel& kernel, int streams);

}  // namespace tilestitch::fusion
