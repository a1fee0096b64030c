#include "autotune/space.h"

#include "autotune/cpu/model.h"
#include "autotune/cuda/model.h"

namespace tilestitch::autotune {
namespace {

using codegen::AttentionConfig;
using codegen::LoopConfig;
using codegen::MatmulConfig;

/// A tile is one knob, as its sides only change together.
std::int64_t tile(std::int64_t rows, std::int64_t columns) { return rows << 16 | columns; }

Sizes knobs(const LoopConfig& c) {
  return {c.strip > 0 ? c.strip : std::int64_t{c.across_rows}, c.unroll, c.chunk, c.streams};
}

Sizes knobs(const MatmulConfig& c) {
  return {tile(c.tile_rows, c.tile_vectors), c.block_rows, c.block_columns, c.block_depth,
          c.packs_left ? 1 : 0};
}

Sizes knobs(const AttentionConfig& c) { return {tile(c.tile_rows, c.tile_vectors), c.block_keys}; }
Sizes knobs(const codegen::FewQueriesConfig& c) { return {c.queries, c.block_keys}; }

Sizes knobs(const codegen::GpuLoopConfig& c) {
  return {c.threads, c.vector, c.lanes, c.across_rows || c.in_order ? 1 : c.tile};
}

Sizes knobs(const codegen::GpuMatmulConfig& c) {
  return {c.by_library ? 1 : 0,
          tile(c.block_rows, c.block_columns),
          tile(c.worker_rows, c.worker_columns),
          c.block_depth,
          c.stages,
          c.splits,
          c.vector};
}

Sizes knobs(const codegen::GpuAttentionConfig& c) {
  return {c.warps, c.warp_rows, c.block_keys, c.splits};
}

}  // namespace

std::vector<Config> config_space(const Problem& problem) {
  return problem.target.is_gpu() ? gpu_space(problem) : cpu_space(problem);
}

std::vector<std::int64_t> knobs_of(const Config& config) {
  return std::visit([](const auto& it) { return knobs(it); }, config);
}

}  // namespace tilestitch::autotune
