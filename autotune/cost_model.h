#pragma once

#include <vector>

#include "autotune/problem.h"

namespace tilestitch::autotune {

struct Estimate {
  Config config;
  /// Of one launch. Good enough to rank configs and kernels, and for nothing else.
  double cycles = 0;
};

/// The whole config space, the most promising first.
std::vector<Estimate> rank_configs(const Problem& problem);

}  // namespace tilestitch::autotune
