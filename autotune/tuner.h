#pragma once

#include <limits>
#include <vector>

#include "autotune/search.h"
#include "codegen/kernel_store.h"
#include "compiler/fusion/lower.h"

namespace tilestitch::autotune {

struct Choice {
  codegen::Config config;
  /// The configs that it was measured against, itself included. 0 if the cost model chose it.
  int measured = 0;
  /// Time or memory ran out, so a later process may find a better one.
  bool was_cut_short = false;
  /// A line for each config that was timed: its name, its estimated cycles, and its seconds.
  std::string measurements{};
};

/// What a plan is tuned for, beside its kernels.
struct TuningOptions {
  Tune level = Tune::off;
  int threads = 0;
  std::int64_t input_bytes = 0;
  /// For all its kernels. A round of measurements that has begun is finished.
  double seconds = std::numeric_limits<double>::infinity();
};

/// Chooses the configs of a plan's kernels. Only those with a fair share of the run time are
/// measured, and what is measured is kept in the store's cache.
class Tuner {
 public:
  Tuner(const std::vector<fusion::PlannedKernel>& kernels, const TuningOptions& options,
        const codegen::KernelStore& store);

  /// If the compiler tells of spills, compiles the cost model's choice for each, and takes its next
  /// if that spills.
  void avoid_spills(const std::vector<int>& kernels);
  Choice choose(int kernel) const;
  /// The kernel's part of the plan's estimated time.
  double share_of(int kernel) const;

 private:
  struct Candidate {
    Problem problem;
    Estimate favourite;
    std::optional<Config> library{};
  };

  Tune level_;
  double seconds_;
  const codegen::KernelStore& store_;
  std::vector<Candidate> candidates_;
  double total_cycles_ = 0;
};

}  // namespace tilestitch::autotune
