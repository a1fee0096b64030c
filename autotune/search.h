#pragma once

#include <vector>

#include "autotune/cost_model.h"
#include "autotune/record.h"
#include "codegen/kernel_store.h"

namespace tilestitch::autotune {

/// Climbs from the best config in `record`, or from the cost model's, by measuring its neighbours.
/// Configs that the record already has are not measured again.
///
/// It goes on until steps stop paying, or the record has `budget` configs.
TuningRecord search(const Problem& problem, const std::vector<Estimate>& ranking, Tune level,
                    std::size_t budget, TuningRecord record, const codegen::KernelStore& store);

/// Compiles the kernel with each config, in parallel.
std::vector<ReadyKernel> build_variants(const Problem& problem, const std::vector<Config>& configs,
                                        const codegen::KernelStore& store);

/// The config of that name, or else the first.
const Config& find_config(const std::vector<Estimate>& ranking, const std::string& name);

}  // namespace tilestitch::autotune
