#pragma once

#include "tests/support/harness.h"

namespace tilestitch::test {

/// Checks every operator that takes `dtype`, and every cast, on every pair of edge values.
void check_all_operators(DType dtype, const Settings& settings);

}  // namespace tilestitch::test
