#include "autotune/tuner.h"

#include "autotune/search.h"
#include "autotune/test_bench.h"
#include "base/text.h"

namespace tilestitch::autotune {
namespace {

constexpr std::string_view kRecordKind = "tuning";
constexpr std::int64_t kLargestBench = std::int64_t{1} << 30;

/// Whether a kernel that takes `cycles` of the plan's `total` is worth measuring.
bool deserves_tuning(Tune level, double cycles, double total) {
  if (level == Tune::quick) return cycles >= 1e5 && cycles >= 0.05 * total;
  return level == Tune::full && cycles >= 1e4 && cycles >= 0.005 * total;
}

Digest record_key(const Problem& problem, const codegen::KernelStore& store) {
  return digest({to_string(store.toolchain()), host_cpu_name(), to_string(problem.kernel()),
                 fmt::format("{} {} {}", bracketed(problem.planned.typical_sizes), problem.threads,
                             problem.inputs_are_cold)});
}

Choice tune(const Problem& problem, const std::vector<Estimate>& ranking, Tune level,
            const codegen::KernelStore& store) {
  const Digest key = record_key(problem, store);
  const std::string stored = store.cache().read(key, kRecordKind).value_or("");
  TuningRecord record = parse_record(stored).value_or(TuningRecord{});
  if (record.level < level) {
    record = search(problem, ranking, level, record, store);
    store.cache().write(key, kRecordKind, to_string(record));
  }
  return {find_config(ranking, record.best), static_cast<int>(record.seconds.size())};
}

}  // namespace

Tuner::Tuner(const fusion::Lowered& lowered, const Settings& settings,
             const codegen::KernelStore& store)
    : level_(settings.tune), store_(store) {
  for (const fusion::PlannedKernel& planned : lowered.kernels) {
    const Problem problem{planned, store.target(), usable_threads(settings.threads),
                          lowered.input_bytes > store.target().l3_bytes / 2};
    candidates_.push_back({problem, rank_configs(problem).front()});
    total_cycles_ += candidates_.back().favourite.cycles * planned.launches;
  }
}

Choice Tuner::choose(int kernel) const {
  const auto& [problem, favourite] = candidates_[kernel];
  const bool measures =
      deserves_tuning(level_, favourite.cycles * problem.planned.launches, total_cycles_) &&
      TestBench::bytes_needed(problem) <= kLargestBench;
  return measures ? tune(problem, rank_configs(problem), level_, store_) : Choice{favourite.config};
}

}  // namespace tilestitch::autotune
