// Times configs of typical kernels on a GPU, and fits the CUDA cost model's rates to such timings.
//
//   tilestitch_gpu_rates record FILE TARGET SHRINK   with the long sides divided by SHRINK
//   tilestitch_gpu_rates fit FILE                    needs no GPU
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <set>

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "base/check.h"
#include "codegen/cuda/cost_model.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "driver/pipeline.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::gpu_rates {
namespace {

using autotune::Config;
using autotune::Problem;
using codegen::cuda::Rates;

/// The first line of a file of timings.
struct Machine {
  Target target;
  double hertz = 0;
  std::int64_t shrink = 1;
};

/// Kernels that are bound by memory, by arithmetic, and by latency.
ir::Graph typical_graph(std::int64_t shrink) {
  ir::Graph graph;
  const auto side = [&](std::int64_t size) {
    return std::max(size / shrink, std::min<std::int64_t>(size, 32));
  };
  const auto input = [&](const Shape& shape, DType dtype = DType::bf16) {
    return ops::input(graph, {dtype, shape}, contiguous_strides(shape), false);
  };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, DType dtype = DType::bf16) {
    return input({side(rows), side(columns)}, dtype);
  };
  const auto attention = [&](std::int64_t heads, std::int64_t queries, std::int64_t keys,
                             int width) {
    const auto tokens = [&](std::int64_t count) {
      return input({std::max<std::int64_t>(heads / shrink, 1), side(count), width});
    };
    const std::array operands{tokens(queries), tokens(keys), tokens(keys)};
    return ops::attention(operands[0], operands[1], operands[2], {}, queries == keys, {});
  };
  const auto product = [&](std::int64_t rows, std::int64_t columns, std::int64_t depth,
                           DType dtype = DType::bf16) {
    const ir::Value left = matrix(rows, depth, dtype);
    return ops::matmul(left, ops::transpose(matrix(columns, depth, dtype), 0, 1));
  };
  const ir::Value square = matrix(4096, 4096, DType::f32);
  graph.outputs = {ops::gelu(matrix(8192, 4096), false),
                   product(4096, 4096, 2048),
                   ops::softmax(matrix(8192, 4096), 1),
                   attention(32, 2048, 2048, 128),
                   ops::gelu(matrix(256, 768), false),
                   ops::softmax(matrix(512, 200, DType::f32), 1),
                   square + ops::transpose(matrix(4096, 4096, DType::f32), 0, 1),
                   ops::reduce(ir::Op::add, matrix(8192, 4096, DType::f32), {0}, false),
                   ops::gelu(product(4096, 3072, 768), false),
                   product(512, 768, 768),
                   product(32, 8192, 2048),
                   product(2048, 2048, 1024, DType::f32),
                   attention(96, 512, 512, 64),
                   attention(64, 4, 4096, 128)};
  return graph;
}

/// A problem refers to its kernel, so they stay together.
struct Workload {
  explicit Workload(const Machine& machine) {
    Dump none("");
    planned = run_pipeline(typical_graph(machine.shrink), {}, machine.target, none, nullptr);
    for (const Planned::Kernels& part : planned.kernels) {
      for (const fusion::PlannedKernel& it : part.all)
        problems.push_back({it, machine.target, 1, true});
    }
  }

  Planned planned;
  std::vector<Problem> problems;
};

/// The model's favourites, the best of each family, and some from all over the ranking.
std::vector<Config> sample_of(const Problem& problem, std::size_t count) {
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
int record(const std::string& path, const std::string& target_name, std::int64_t shrink) {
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

struct Timing {
  const Problem* problem;
  Config config;
  double cycles;
};

double log_error(const Timing& it) { return std::log(it.config.cycles(*it.problem) / it.cycles); }

double mean_square_error(const std::vector<Timing>& timings) {
  double sum = 0;
  for (const Timing& it : timings) sum += std::pow(log_error(it), 2);
  return sum / static_cast<double>(timings.size());
}

void report(std::string_view when, const std::vector<Timing>& timings) {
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
void fit_rates(const std::vector<Timing>& timings) {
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

int fit(const std::string& path) {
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

}  // namespace
}  // namespace tilestitch::gpu_rates

int main(int count, char** arguments) try {
  using namespace tilestitch::gpu_rates;
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.size() == 4 && words[0] == "record")
    return record(words[1], words[2], std::stoi(words[3]));
  if (words.size() == 2 && words[0] == "fit") return fit(words[1]);
  throw std::invalid_argument("usage: tilestitch_gpu_rates record FILE TARGET SHRINK, or fit FILE");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
