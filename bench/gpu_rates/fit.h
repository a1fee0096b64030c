// Fits the cost model's rates to a file of timings.
#pragma once

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

#include "base/check.h"
#include "bench/gpu_rates/workload.h"
#include "codegen/cuda/cost_model.h"

namespace tilestitch::gpu_rates {

using codegen::cuda::Rates;

struct Timing {
  const Problem* problem;
  Config config;
  double cycles;
};

inline double log_error(const Timing& it) {
  return std::log(it.config.cycles(*it.problem) / it.cycles);
}

inline double mean_square_error(const std::vector<Timing>& timings) {
  double sum = 0;
  for (const Timing& it : timings) sum += std::pow(log_error(it), 2);
  return sum / static_cast<double>(timings.size());
}

inline void report(std::string_view when, const std::vector<Timing>& timings) {
  std::map<const Problem*, std::vector<Timing>> by_kernel;
  for (const Timing& it : timings) by_kernel[it.problem].push_back(it);
  double regret = 0;
  for (const auto& [problem, all] : by_kernel) {
    const Timing chosen =
        std::ranges::min(all, {}, [](const Timing& it) { return it.config.cycles(*it.problem); });
    regret += std::log(chosen.cycles / std::ranges::min(all, {}, &Timing::cycles).cycles);
  }
  fmt::print(
      "{}: estimates are off by a factor of {:.2f}, and the model's choice takes {:.3f} times as "
      "long as the best\n",
      when, std::exp(std::sqrt(mean_square_error(timings))),
      std::exp(regret / static_cast<double>(by_kernel.size())));
}

/// Turns one rate at a time, by ever smaller factors.
inline void fit_rates(const std::vector<Timing>& timings) {
  constexpr double kPull = 0.005;  // A rate that the timings say little about stays near its start.
  constexpr std::array<std::pair<const char*, double Rates::*>, 9> kAll{
      {{"launch", &Rates::launch},
       {"barrier", &Rates::barrier},
       {"copy", &Rates::copy},
       {"memory_bytes", &Rates::memory_bytes},
       {"l2_bytes", &Rates::l2_bytes},
       {"exposed", &Rates::exposed},
       {"arithmetic", &Rates::arithmetic},
       {"work", &Rates::work},
       {"waits", &Rates::waits}}};
  Rates& rates = codegen::cuda::rates();
  const Rates start = rates;
  const auto loss = [&] {
    double sum = mean_square_error(timings);
    for (const auto& [name, rate] : kAll)
      sum += kPull * std::pow(std::log(rates.*rate / start.*rate), 2);
    return sum;
  };
  double best = loss();
  const auto gains = [&](double& rate, double factor) {
    const double old = std::exchange(rate, rate * factor);
    const double now = loss();
    if (now >= best) rate = old;
    return now < std::exchange(best, std::min(best, now));
  };
  for (const double factor : {2.0, 1.4, 1.15, 1.05}) {
    for (bool has_gained = true; std::exchange(has_gained, false);) {
      for (const auto& [name, rate] : kAll)
        has_gained |= gains(rates.*rate, factor) || gains(rates.*rate, 1 / factor);
    }
  }
  fmt::print("For `Rates` in codegen/cuda/cost_model.h:\n");
  for (const auto& [name, rate] : kAll) fmt::print("  double {} = {:.4g};\n", name, rates.*rate);
}

inline int fit(const std::string& path) {
  std::ifstream file(path);
  Machine machine;
  std::string name;
  if (!(file >> name)) fail("cannot read '{}'", path);
  Target& target = machine.target = find_target(name);
  file >> target.multiprocessors >> target.shared_bytes >> target.l3_bytes >> machine.hertz >>
      machine.shrink;
  if (!std::getline(file >> std::ws, name) || target.multiprocessors < 1 || machine.hertz <= 0 ||
      machine.shrink < 1)
    fail("'{}' does not start with a description of a GPU", path);
  const Workload workload(machine);
  std::vector<Timing> timings;
  std::string config;
  double seconds = 0;
  for (std::size_t number = 0; file >> number >> config >> seconds;) {
    if (number >= workload.problems.size() || seconds <= 0)
      fail("'{}' has a bad line for {}", path, config);
    const Problem& problem = workload.problems[number];
    const Config found = autotune::find_config(autotune::rank_configs(problem), config);
    if (to_string(found) != config)
      fail("there is no config {}: '{}' is from another commit", config, path);
    timings.push_back({&problem, found, seconds * machine.hertz});
  }
  if (!file.eof() || timings.empty())
    fail("'{}' has no timing after number {}", path, timings.size());
  fmt::print("{} timings on {}\n", timings.size(), name);
  report("before", timings);
  fit_rates(timings);
  report("after", timings);
  return 0;
}

}  // namespace tilestitch::gpu_rates
