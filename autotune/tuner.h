#pragma once

#include <vector>

#include "autotune/cost_model.h"
#include "codegen/kernel_store.h"
#include "compiler/fusion/lower.h"

namespace tilestitch::autotune {

struct Choice {
  codegen::Config config;
  /// The configs that it was measured against, itself included. 0 if the cost model chose it.
  int measured = 0;
};

/// Chooses the configs of a plan's kernels. Only those with a fair share of the run time are
/// measured, and what is measured is kept in the store's cache.
class Tuner {
 public:
  Tuner(const fusion::Lowered& lowered, const Settings& settings,
        const codegen::KernelStore& store);

  Choice choose(int kernel) const;

 private:
  struct Candidate {
    Problem problem;
    Estimate favourite;
  };

  Tune level_;
  const codegen::KernelStore& store_;
  std::vector<Candidate> candidates_;
  double total_cycles_ = 0;
};

}  // namespace tilestitch::autotune
