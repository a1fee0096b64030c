#include "autotune/tuner.h"

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "base/text.h"

namespace tilestitch::autotune {
namespace {

constexpr std::string_view kRecordKind = "tuning";
constexpr std::int64_t kLargestBench = std::int64_t{1} << 30;

/// The configs to measure for a kernel that takes `cycles` of the plan's `total`. A plan's budget
/// is the same whatever its size, so tuning takes about as long for any.
std::size_t budget_of(Tune level, double cycles, double total) {
  struct Effort {
    double for_plan;
    double for_kernel;
    double fewest_cycles;
  };
  const Effort effort = level == Tune::full ? Effort{110, 60, 1e4} : Effort{10, 5, 1e5};
  if (level == Tune::off || cycles < effort.fewest_cycles) return 0;
  return static_cast<std::size_t>(
      std::min(effort.for_plan * cycles / total + 0.5, effort.for_kernel));
}

Digest record_key(const Problem& problem, const codegen::KernelStore& store) {
  return digest({to_string(store.toolchain()), host_cpu_name(), to_string(problem.kernel()),
                 fmt::format("{} {} {}", bracketed(problem.planned.typical_sizes), problem.threads,
                             problem.inputs_are_cold)});
}

Choice tune(const Problem& problem, const std::vector<Estimate>& ranking, Tune level,
            std::size_t budget, const codegen::KernelStore& store) {
  const Digest key = record_key(problem, store);
  const auto read = [&] {
    return parse_record(store.cache().read(key, kRecordKind).value_or("")).value_or(TuningRecord{});
  };
  TuningRecord record = read();
  const Claim claim = record.level < level ? store.cache().claim(key) : Claim();
  if (record.level < level) record = read();
  if (record.level < level) {
    record = search(problem, ranking, level, budget, record, store);
    store.cache().write(key, kRecordKind, to_string(record));
  }
  return {find_config(ranking, record.best), static_cast<int>(record.seconds.size())};
}

}  // namespace

Tuner::Tuner(const std::vector<fusion::PlannedKernel>& kernels, const Circumstances& circumstances,
             const codegen::KernelStore& store)
    : level_(circumstances.level), store_(store) {
  for (const fusion::PlannedKernel& planned : kernels) {
    const Problem problem{planned, store.target(), usable_threads(circumstances.threads),
                          circumstances.input_bytes > store.target().l3_bytes / 2};
    candidates_.push_back({problem, rank_configs(problem).front()});
    total_cycles_ += candidates_.back().favourite.cycles * planned.launches;
  }
}

Choice Tuner::choose(int kernel) const {
  const auto& [problem, favourite] = candidates_[kernel];
  const std::size_t budget =
      budget_of(level_, favourite.cycles * problem.planned.launches, total_cycles_);
  if (budget < 2 || TestBench::bytes_needed(problem) > kLargestBench) return {favourite.config};
  return tune(problem, rank_configs(problem), level_, budget, store_);
}

}  // namespace tilestitch::autotune
