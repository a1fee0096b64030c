#pragma once

#include <vector>

#include "autotune/ranking.h"
#include "autotune/record.h"
#include "codegen/kernel_store.h"

namespace tilestitch::autotune {

struct Budget {
  Tune level = Tune::off;
  std::size_t configs = 0;
  double seconds = 0;
};

/// Climbs from the best config in `record`, or from the cost model's, by measuring its neighbours.
/// Configs that the record already has are not measured again.
///
/// It goes on until steps stop paying, or the record has the budget's configs. If the time runs out
/// first, the record keeps its level.
TuningRecord search(const Problem& problem, const std::vector<Estimate>& ranking,
                    const Budget& budget, TuningRecord record, const codegen::KernelStore& store);

/// Compiles the kernel with each config, in parallel.
std::vector<ReadyKernel> build_variants(const Problem& problem, const std::vector<Config>& configs,
                                        const codegen::KernelStore& store);

/// Whether the compiler says that it has too few registers for it.
bool spills(const Problem& problem, const Config& config, const codegen::KernelStore& store);

/// The config of that name, or else the first.
const Config& find_config(const std::vector<Estimate>& ranking, const std::string& name);

}  // namespace tilestitch::autotune
