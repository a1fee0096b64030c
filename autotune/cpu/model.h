#pragma once

#include <vector>

#include "autotune/problem.h"

namespace tilestitch::autotune {

/// config_space() for a CPU.
std::vector<Config> cpu_space(const Problem& problem);

/// The cycles of one launch.
double estimate_on_cpu(const Problem& problem, const Config& config);

}  // namespace tilestitch::autotune
