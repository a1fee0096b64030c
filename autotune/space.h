#pragma once

#include <vector>

#include "autotune/problem.h"

namespace tilestitch::autotune {

/// Every config worth considering. Each is correct at any sizes, not only the typical ones. The
/// library's comes last.
std::vector<Config> config_space(const Problem& problem);

/// The config as numbers that a search can vary one at a time.
std::vector<std::int64_t> knobs_of(const Config& config);

}  // namespace tilestitch::autotune
