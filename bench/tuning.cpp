// How near each level of tuning comes to a search of every config. It takes a few minutes.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "autotune/tuner.h"
#include "base/text.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/partition.h"
#include "compiler/passes/passes.h"

namespace tilestitch {
namespace {

using autotune::Config;
using ir::Graph;
using ir::Value;

Value input(Graph& graph, const Shape& shape, bool weight = false) {
  return ops::input(graph, {DType::f32, shape}, contiguous_strides(shape), weight);
}

Value frozen_layer(Graph& graph) {
  return ops::gelu(ops::matmul(input(graph, {128, 384}), input(graph, {384, 768}, true)), false);
}

Value awkward_product(Graph& graph) {
  return ops::matmul(input(graph, {50, 333}), ops::transpose(input(graph, {190, 333}), 0, 1));
}

Value attention(Graph& graph) {
  const Shape heads{12, 197, 64};
  return ops::attention(input(graph, heads), input(graph, heads), input(graph, heads), {}, false,
                        {});
}

Value softmax(Graph& graph) { return ops::softmax(input(graph, {1024, 1000}), 1); }

class Contest {
 public:
  Contest(const fusion::PlannedKernel& planned, const codegen::KernelStore& store)
      : problem_{planned, store.target(), usable_threads(0)},
        store_(store),
        ranking_(autotune::rank_configs(problem_)),
        bench_(problem_, build({ranking_.front().config}).front()) {}

  std::size_t size() const { return ranking_.size(); }

  /// The time of each over that of the first.
  std::vector<double> race(const std::vector<Config>& configs, double budget) {
    std::vector<double> seconds = bench_.race(build(configs), budget);
    const double first = seconds.front();
    for (double& it : seconds) it /= first;
    return seconds;
  }

  /// All configs race in heats against the cost model's choice, and the best few in a final.
  Config best_of_all() {
    constexpr std::size_t kHeat = 16;
    std::multimap<double, Config> by_time;
    for (std::size_t first = 0; first < size(); first += kHeat) {
      std::vector<Config> heat{ranking_.front().config};
      for (std::size_t i = first; i < std::min(first + kHeat, size()); ++i)
        heat.push_back(ranking_[i].config);
      const std::vector<double> times = race(heat, 0.005);
      for (std::size_t i = 1; i < heat.size(); ++i) by_time.emplace(times[i], heat[i]);
    }
    std::vector<Config> finalists;
    for (const auto& [time, config] : by_time) {
      if (finalists.size() < kHeat) finalists.push_back(config);
    }
    const std::vector<double> times = race(finalists, 0.1);
    return finalists[std::ranges::min_element(times) - times.begin()];
  }

 private:
  std::vector<ReadyKernel> build(const std::vector<Config>& configs) const {
    return autotune::build_variants(problem_, configs, store_);
  }

  autotune::Problem problem_;
  const codegen::KernelStore& store_;
  std::vector<autotune::Estimate> ranking_;
  autotune::TestBench bench_;
};

void compare_levels(Value (*define)(Graph&), const codegen::KernelStore& store) {
  Graph graph;
  graph.outputs = {define(graph)};
  graph =
      ir::freeze(ir::pack_weights(ir::remove_dead_code(ir::simplify(graph)), store.target())).main;
  const fusion::Lowered lowered =
      fusion::lower(ir::partition(ir::copy_for_host(graph)), store.target());
  Contest contest(lowered.kernels.at(0), store);
  // It is there twice, to be timed in the same way as the others.
  std::vector<Config> configs(2, contest.best_of_all());
  for (const Tune level : {Tune::off, Tune::quick, Tune::full}) {
    configs.push_back(autotune::Tuner(lowered.kernels, {level}, store).choose(0).config);
  }
  const std::vector<double> times = contest.race(configs, 1);
  fmt::print("{}\n  of {} configs: {}\n", summary_of(lowered.kernels[0].kernel), contest.size(),
             to_string(configs[0]));
  std::size_t i = 1;
  for (const char* level : {"off", "quick", "full"}) {
    ++i;
    fmt::print("  {:5} {:.3f} times as long: {}\n", level, times[i] / times[1],
               to_string(configs[i]));
  }
}

}  // namespace
}  // namespace tilestitch

int main() {
  using namespace tilestitch;
  const auto cache =
      std::filesystem::temp_directory_path() / fmt::format("tilestitch-tuning-{}", getpid());
  const codegen::KernelStore store(resolve({.cache_dir = cache}), find_target("host"));
  for (const auto define : {frozen_layer, awkward_product, attention, softmax})
    compare_levels(define, store);
  std::filesystem::remove_all(cache);
}
