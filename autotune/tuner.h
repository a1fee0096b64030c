#pragma once

#include <vector>

#include "codegen/config.h"
#include "codegen/kernel_store.h"
#include "compiler/fusion/lower.h"

namespace tilestitch::autotune {

struct Choice {
  codegen::Config config;
  /// The configs that it was measured against, itself included. 0 if the cost model chose it.
  int measured = 0;
};

/// A config for each kernel. Only those with a fair share of the run time are measured, and what
/// is measured is kept in the store's cache.
std::vector<Choice> choose_configs(const fusion::Lowered& lowered, const Settings& settings,
                                   const codegen::KernelStore& store);

}  // namespace tilestitch::autotune
