#include "autotune/cost_model.h"

#include <cmath>
#include <map>

#include "autotune/cpu/model.h"
#include "autotune/cuda/model.h"
#include "autotune/space.h"

namespace tilestitch::autotune {

std::vector<Estimate> rank_configs(const Problem& problem) {
  std::multimap<double, Config> by_cost;  // Of equals, the first in the space comes first.
  for (const Config& config : config_space(problem)) {
    if (codegen::uses_library(config)) {
      // It is last in the space. Only a measurement may choose it, but it is the first to get one.
      by_cost.emplace(std::nextafter(by_cost.begin()->first, HUGE_VAL), config);
      continue;
    }
    by_cost.emplace((problem.target.is_gpu() ? estimate_on_gpu : estimate_on_cpu)(problem, config),
                    config);
  }
  std::vector<Estimate> ranking;
  ranking.reserve(by_cost.size());
  for (const auto& [cycles, config] : by_cost) ranking.push_back({config, cycles});
  return ranking;
}

}  // namespace tilestitch::autotune
