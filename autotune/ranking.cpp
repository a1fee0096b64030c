#include "autotune/ranking.h"

#include <algorithm>

namespace tilestitch::autotune {

std::vector<Estimate> rank_configs(const Problem& problem) {
  std::vector<Estimate> ranking;
  for (const Config& config : config_space(problem))
    ranking.push_back({config, config.cycles(problem)});
  std::ranges::stable_sort(ranking, {}, &Estimate::cycles);
  // A library has no estimate. It goes just behind the best, so that it is measured first.
  if (ranking.back().config.family->is_library) {
    ranking.back().cycles = ranking.front().cycles;
    std::rotate(ranking.begin() + 1, ranking.end() - 1, ranking.end());
  }
  return ranking;
}

}  // namespace tilestitch::autotune
