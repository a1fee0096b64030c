// Times a sample of each kernel's configs on a GPU, and writes the file of timings.
#pragma once

#include <fstream>
#include <iostream>
#include <set>

#include "autotune/test_bench.h"
#include "base/check.h"
#include "bench/gpu_rates/workload.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::gpu_rates {

/// The model's favourites, the best of each family, and some from all over the ranking.
inline std::vector<Config> sample_of(const Problem& problem, std::size_t count) {
  const std::vector<autotune::Estimate> ranking = autotune::rank_configs(problem);
  const std::size_t stride = ranking.size() / count + 1;
  std::set<const codegen::Family*> families;
  std::vector<Config> sample;
  for (std::size_t rank = 0; rank < ranking.size(); ++rank) {
    const auto& [config, cycles] = ranking[rank];
    const bool is_hopeless = cycles > 20 * ranking[0].cycles;
    const bool is_first = families.insert(config.family).second;
    if (!is_hopeless && (is_first || rank < count / 2 || rank % stride == 0))
      sample.push_back(config);
  }
  return sample;
}

/// Each line is written at once, so whatever a time limit leaves is of use.
inline int record(const std::string& path, const std::string& target_name, std::int64_t shrink) {
  if (shrink < 1) fail("SHRINK must be 1 or more");
  const Machine machine{runnable_target(target_name), 0, shrink};
  const Target& target = machine.target;
  std::ofstream file(path);
  if (!file) fail("cannot write '{}'", path);
  const cuda::Gpu gpu = cuda::describe(target.device);
  file << fmt::format("{} {} {} {} {} {} {}\n", target.cpu, target.multiprocessors,
                      target.shared_bytes, target.l3_bytes, 1e3 * gpu.kilohertz, shrink, gpu.name);
  const codegen::KernelStore store(resolve({}), target);
  const Workload workload(machine);
  int wrong = 0;
  for (std::size_t number = 0; number < workload.problems.size(); ++number) {
    const Problem& problem = workload.problems[number];
    std::cout << summary_of(problem.kernel()) << '\n' << std::flush;
    const std::vector<Config> configs = sample_of(problem, shrink == 1 ? 16 : 2);
    const std::vector<ReadyKernel> variants = autotune::build_variants(problem, configs, store);
    autotune::TestBench bench(problem, variants[0]);
    for (std::size_t i = 0; i < configs.size(); ++i) {
      if (autotune::spills(problem, configs[i], store)) continue;
      if (bench.gives_right_answer(variants[i])) {
        file << fmt::format("{} {} {:.4g}\n", number, to_string(configs[i]),
                            bench.race({variants[i]}, 0.01)[0])
             << std::flush;
        continue;
      }
      ++wrong;
      std::cout << "WRONG: this differs from " << to_string(configs[0]) << '\n'
                << configs[i].emit(problem.kernel(), target).text;
    }
  }
  return wrong > 0 ? 1 : 0;
}

}  // namespace tilestitch::gpu_rates
