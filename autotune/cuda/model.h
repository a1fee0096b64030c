#pragma once

#include <vector>

#include "autotune/problem.h"

namespace tilestitch::autotune {

/// config_space() for a GPU. Each config is within its limits on threads and shared memory.
std::vector<Config> gpu_space(const Problem& problem);

/// The cycles of one launch, for any config but the library's.
double estimate_on_gpu(const Problem& problem, const Config& config);

/// The same for configs that need about as many registers.
std::string register_class_of(Config config);

/// What a thread needs at least, for its sums and their operands.
int registers_of(const codegen::GpuMatmulConfig& config, const fusion::Kernel& kernel,
                 const Target& target);
int registers_of(const codegen::GpuAttentionConfig& config, const fusion::Kernel& kernel);

}  // namespace tilestitch::autotune
