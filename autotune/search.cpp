#include "autotune/search.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "autotune/test_bench.h"
#include "base/counters.h"
#include "base/locks.h"
#include "base/stopwatch.h"
#include "codegen/generator.h"

namespace tilestitch::autotune {
namespace {

/// Steps in a row that may fail to improve.
constexpr int kPatience = 2;

/// A challenger must win by more than the noise.
constexpr double kMargin = 0.995;
/// Configs that the cost model puts this far behind its best are not measured.
constexpr double kPruning = 1.6;

/// The configs that are not measured yet, nor far behind the best of their engine.
std::vector<Config> candidates_in(const std::vector<Estimate>& ranking,
                                  const TuningRecord& record) {
  std::map<std::optional<std::int64_t>, double> best_of_engine;
  std::vector<Config> candidates;
  for (const auto& [config, cycles] : ranking) {
    const double best =
        best_of_engine.try_emplace(config.knob(codegen::kEngineKnob), cycles).first->second;
    if (cycles <= kPruning * best && !record.seconds.contains(to_string(config)))
      candidates.push_back(config);
  }
  return candidates;
}

/// At most `most` of the candidates. First comes the best of each other family and engine. Then,
/// for each knob, come those that turn it and as few others as possible, in the cost model's order.
std::vector<Config> neighbours(const Config& center, const std::vector<Config>& candidates,
                               std::size_t most) {
  const auto kind_of = [](const Config& it) {
    return std::pair(it.family, it.knob(codegen::kEngineKnob));
  };
  const codegen::Knobs here = center.knobs();
  std::vector<Config> chosen;
  std::set kinds{kind_of(center)};
  std::vector<std::multimap<int, std::size_t>> by_distance(here.size());
  for (std::size_t rank = 0; rank < candidates.size(); ++rank) {
    const Config& config = candidates[rank];
    if (kinds.insert(kind_of(config)).second) chosen.push_back(config);
    if (kind_of(config) != kind_of(center)) continue;
    const codegen::Knobs there = config.knobs();
    const int distance = std::inner_product(here.begin(), here.end(), there.begin(), 0, std::plus{},
                                            std::not_equal_to{});
    for (std::size_t knob = 0; knob < here.size(); ++knob) {
      if (there[knob] != here[knob]) by_distance[knob].emplace(distance, rank);
    }
  }
  std::set<std::size_t> nearest;
  for (const auto& ranks : by_distance) {
    const std::size_t wanted = nearest.size() + (most >= 2 * here.size() ? 2 : 1);
    for (auto it = ranks.begin(); it != ranks.end() && nearest.size() < wanted; ++it)
      nearest.insert(it->second);
  }
  for (const std::size_t rank : nearest) chosen.push_back(candidates[rank]);
  while (chosen.size() > most) chosen.pop_back();
  return chosen;
}

/// Takes out the challengers that spill or give a wrong answer, and marks them in the record.
void drop_unfit(const Problem& problem, const codegen::KernelStore& store, TestBench& bench,
                std::vector<Config>& configs, std::vector<ReadyKernel>& variants,
                TuningRecord& record) {
  for (auto i = std::ssize(configs) - 1; i > 0; --i) {
    if (!spills(problem, configs[i], store) && bench.gives_right_answer(variants[i])) continue;
    record.seconds[to_string(configs[i])] = std::numeric_limits<double>::infinity();
    configs.erase(configs.begin() + i);
    variants.erase(variants.begin() + i);
  }
}

}  // namespace

std::vector<ReadyKernel> build_variants(const Problem& problem, const std::vector<Config>& configs,
                                        const codegen::KernelStore& store) {
  std::vector<codegen::Source> sources;
  sources.reserve(configs.size());
  for (const Config& config : configs) {
    sources.push_back(config.emit(problem.kernel(), problem.target));
  }
  return store.load(sources);
}

bool spills(const Problem& problem, const Config& config, const codegen::KernelStore& store) {
  const auto tell = codegen::generator_of(problem.target).spills;
  return tell != nullptr && tell(store.object_of(config.emit(problem.kernel(), problem.target)));
}

const Config& find_config(const std::vector<Estimate>& ranking, const std::string& name) {
  const auto found =
      std::ranges::find(ranking, name, [](auto& it) { return to_string(it.config); });
  return (found != ranking.end() ? *found : ranking.front()).config;
}

TuningRecord search(const Problem& problem, const std::vector<Estimate>& ranking,
                    const Budget& budget, TuningRecord record, const codegen::KernelStore& store) {
  static InterruptibleMutex at_stopwatch;  // Two searches at once would time each other.
  const std::scoped_lock lock(at_stopwatch);
  const Stopwatch stopwatch;
  Tune reached = budget.level;
  const double seconds_per_config = budget.level == Tune::full ? 0.04 : 0.012;
  Config best = find_config(ranking, record.best);
  std::optional<TestBench> bench;
  std::vector<Config> leaders;

  const auto spent = [&] { return std::max<std::size_t>(record.seconds.size(), 1); };
  for (int failures = 0; failures < kPatience && spent() < budget.configs;) {
    if (stopwatch.seconds() >= budget.seconds) {
      reached = record.level;
      break;
    }
    std::vector<Config> configs =
        neighbours(best, candidates_in(ranking, record), budget.configs - spent());
    if (configs.empty()) break;
    configs.insert(configs.begin(), best);
    std::vector<ReadyKernel> variants = build_variants(problem, configs, store);
    if (!bench) bench.emplace(problem, variants[0]);
    drop_unfit(problem, store, *bench, configs, variants, record);

    const std::vector<double> seconds = bench->race(variants, seconds_per_config);
    for (std::size_t i = 0; i < configs.size(); ++i) {
      const bool is_new = record.seconds.insert_or_assign(to_string(configs[i]), seconds[i]).second;
      if (is_new) count(&Stats::configs_measured);
    }
    const auto fastest = std::ranges::min_element(seconds);
    const bool improves = *fastest < kMargin * seconds[0];
    if (improves) leaders.push_back(std::exchange(best, configs[fastest - seconds.begin()]));
    failures = improves ? 0 : failures + 1;
  }
  if (bench && !leaders.empty()) {
    // The best of many may have been lucky, so it must also beat the start, at another time.
    leaders.push_back(best);
    const auto seconds =
        bench->race(build_variants(problem, leaders, store), 2 * seconds_per_config);
    best = leaders[std::ranges::min_element(seconds) - seconds.begin()];
  }
  record.level = reached;
  record.best = to_string(best);
  return record;
}

}  // namespace tilestitch::autotune
