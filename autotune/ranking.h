#pragma once

#include <vector>

#include "codegen/generator.h"

namespace tilestitch::autotune {

using codegen::Config;
using codegen::Problem;

struct Estimate {
  Config config;
  double cycles = 0;
};

/// The whole config space, the most promising first.
std::vector<Estimate> rank_configs(const Problem& problem);

}  // namespace tilestitch::autotune
