#include "autotune/tuner.h"

#include <algorithm>
#include <map>

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "base/check.h"
#include "base/logging.h"
#include "base/text.h"
#include "codegen/generator.h"
#include "runtime/backend.h"
#include "runtime/cpu/quotas.h"
#include "runtime/memory.h"

namespace tilestitch::autotune {
namespace {

constexpr std::int64_t kLargestBench = std::int64_t{1} << 30;

/// The configs to measure for a kernel that takes `cycles` of the plan's `total`. A plan's budget
/// is the same whatever its size, so tuning takes about as long for any.
std::size_t budget_of(Tune level, double cycles, double total) {
  struct Effort {
    double for_plan;
    double for_kernel;
    double fewest_cycles;  ///< A kernel that takes less of a call is not measured at all.
  };
  const Effort effort = level == Tune::full ? Effort{110, 60, 1e4} : Effort{10, 5, 1e5};
  if (level == Tune::off || cycles < effort.fewest_cycles) return 0;
  return static_cast<std::size_t>(
      std::min(effort.for_plan * cycles / total + 0.5, effort.for_kernel));
}

/// The same for configs that need about as many registers.
codegen::Knobs register_class_of(const Config& config) {
  codegen::Knobs knobs = config.knobs();
  std::erase_if(knobs, [](const codegen::Knob& it) { return !it.affects_registers; });
  return knobs;
}

/// Its members differ in the CPU's model and in the threads.
Digest record_family(const Problem& problem, const codegen::KernelStore& store) {
  return digest({to_string(store.toolchain()), to_string(problem.target),
                 to_string(problem.kernel()), bracketed(problem.planned.typical_sizes)});
}

TuningRecord nearest_record(const Problem& problem, const codegen::KernelStore& store) {
  const auto distance = [&](const TuningRecord& it) {
    return std::pair(it.cpu != backend_of(problem.target).model_of(problem.target),
                     std::abs(it.threads - problem.threads));
  };
  std::optional<TuningRecord> nearest;
  for (const Bytes& it :
       store.cache().read_family(record_family(problem, store), EntryKind::tuning)) {
    const auto record = parse_record(std::string(it.view));
    if (record && (!nearest || distance(*record) < distance(*nearest))) nearest = record;
  }
  return nearest.value_or(TuningRecord{});
}

/// A container that is overdrawn refuses nothing, but kills the process, so this asks first.
void expect_room_to_measure(const Problem& problem, std::int64_t compilers) {
  constexpr std::int64_t kBytesForEachCompiler = 64 << 20;
  // Twice the bench leaves room for the calls that other threads make meanwhile.
  const std::int64_t needed = 2 * TestBench::bytes_needed(problem) +
                              (problem.inputs_are_cold ? TestBench::kMostColdBytes : 0) +
                              compilers * kBytesForEachCompiler;
  if (needed <= spare_memory()) return;
  release_idle_arenas();
  if (const std::int64_t spare = spare_memory(); needed > spare) {
    fail<OutOfMemory>("tuning needs {} MiB, and {} MiB are free", needed >> 20, spare >> 20);
  }
}

TuningRecord own_record(const Problem& problem, const std::vector<Estimate>& ranking,
                        const Budget& budget, const codegen::KernelStore& store) {
  const TuningRecord blank{backend_of(problem.target).model_of(problem.target), problem.threads};
  const Digest key = member_key(record_family(problem, store),
                                fmt::format("{} {} {} {}", blank.cpu, blank.threads,
                                            problem.inputs_are_cold, problem.may_use_library));
  const auto read = [&] {
    const auto found = store.cache().read(key, EntryKind::tuning);
    return parse_record(std::string(found.value_or(Bytes{}).view)).value_or(blank);
  };
  TuningRecord record = read();
  if (record.level >= budget.level) return record;
  if (!store.may_compile()) return nearest_record(problem, store);
  const Claim claim = store.cache().claim(key);
  record = read();
  if (record.level >= budget.level) return record;
  expect_room_to_measure(problem, std::min(store.jobs(), static_cast<int>(budget.configs)));
  record = search(problem, ranking, budget, record, store);
  backend_of(problem.target).release_idle_memory(problem.target.device);
  store.cache().write(key, EntryKind::tuning, to_string(record));
  return record;
}

std::string measurements_in(const TuningRecord& record, const std::vector<Estimate>& ranking) {
  std::string text;
  for (const auto& [config, cycles] : ranking) {
    if (const auto timed = record.seconds.find(to_string(config)); timed != record.seconds.end())
      text += fmt::format("{} {:.0f} {}\n", timed->first, cycles, timed->second);
  }
  return text;
}

}  // namespace

Tuner::Tuner(const std::vector<fusion::PlannedKernel>& kernels, const TuningOptions& options,
             const codegen::KernelStore& store)
    : level_(options.level), seconds_(options.seconds), store_(store) {
  const Target& target = store.target();
  for (const fusion::PlannedKernel& planned : kernels) {
    const Problem problem{
        planned, target, threads_on(target, options.threads),
        options.input_bytes > target.l3_bytes / 2,
        planned.kernel.anchor && level_ != Tune::off && backend_of(target).has_library()};
    const std::vector<Estimate> ranking = rank_configs(problem);
    candidates_.push_back({problem, ranking.front()});
    for (const Estimate& it : ranking) {
      if (it.config.family->is_library) candidates_.back().library = it.config;
    }
    total_cycles_ += candidates_.back().favourite.cycles * planned.launches;
  }
}

void Tuner::avoid_spills(const std::vector<int>& kernels) {
  constexpr int kMostTries = 8;
  if (codegen::generator_of(store_.target()).spills == nullptr) return;
  parallel_for(static_cast<int>(kernels.size()), store_.jobs(), [&](int i) {
    auto& [problem, favourite, library] = candidates_[kernels[i]];
    if (!spills(problem, favourite.config, store_)) return;
    // A config that differs only in what needs no registers would spill too.
    std::map<const codegen::Family*, std::vector<codegen::Knobs>> tried_of{
        {favourite.config.family, {register_class_of(favourite.config)}}};
    for (const Estimate& it : rank_configs(problem)) {
      const codegen::Knobs kind = register_class_of(it.config);
      std::vector<codegen::Knobs>& tried = tried_of[it.config.family];
      if (it.config.family->is_library || tried.size() == kMostTries ||
          std::ranges::count(tried, kind) > 0)
        continue;
      if (!spills(problem, it.config, store_)) return void(favourite = it);
      tried.push_back(kind);
    }
    write_log(LogLevel::info,
              fmt::format("every config that was tried for the kernel '{}' spills",
                          summary_of(problem.kernel())),
              store_.log());
  });
}

Choice Tuner::choose(int kernel) const {
  const auto& [problem, favourite, library] = candidates_[kernel];
  const double cycles = favourite.cycles * problem.planned.launches;
  Budget budget{level_, budget_of(level_, cycles, total_cycles_), seconds_ * share_of(kernel)};
  // The library costs little to try.
  if (library) budget.configs = std::max<std::size_t>(budget.configs, 1) + 1;
  if (budget.configs < 2) return {favourite.config};
  // What is too large to measure is where the library is at its best.
  const Config unmeasured = library.value_or(favourite.config);
  if (TestBench::bytes_needed(problem) > kLargestBench) return {unmeasured};

  std::vector<Estimate> ranking = rank_configs(problem);
  const auto first = std::ranges::find(ranking, find_config(ranking, to_string(favourite.config)),
                                       &Estimate::config);
  std::rotate(ranking.begin(), first, first + 1);
  TuningRecord record;
  try {
    record = own_record(problem, ranking, budget, store_);
  } catch (const OutOfMemory& error) {
    backend_of(problem.target).release_idle_memory(problem.target.device);
    warn_once("tuning without memory",
              fmt::format("the kernel '{}' is not tuned, for lack of memory: {}",
                          summary_of(problem.kernel()), error.what()),
              store_.log());
    record = nearest_record(problem, store_);
    if (record.seconds.empty()) return {.config = unmeasured, .was_cut_short = true};
  }
  return {find_config(ranking, record.best), static_cast<int>(record.seconds.size()),
          record.level < level_, measurements_in(record, ranking)};
}

double Tuner::share_of(int kernel) const {
  const auto& [problem, favourite, library] = candidates_[kernel];
  return favourite.cycles * problem.planned.launches / std::max(total_cycles_, 1.0);
}

}  // namespace tilestitch::autotune
