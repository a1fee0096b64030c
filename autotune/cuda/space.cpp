#include <algorithm>
#include <array>
#include <set>

#include "autotune/cuda/model.h"
#include "base/number.h"
#include "codegen/cuda/choices.h"
#include "codegen/transposition.h"

namespace tilestitch::autotune {
namespace {

using codegen::GpuAttentionConfig;
using codegen::GpuLoopConfig;
using codegen::GpuMatmulConfig;
using fusion::Instruction;
using fusion::Kernel;

/// Of a thread's 255, some hold addresses and counters.
constexpr int kMostRegisters = 224;
constexpr int kMostSplits = 64;

bool has(const Kernel& kernel, Instruction::Kind kind) {
  return std::ranges::count(kernel.instructions, kind, &Instruction::kind) > 0;
}

/// Those that divide all the extents.
std::set<int> vectors_for(const Shape& extents, std::initializer_list<int> wanted) {
  std::set<int> vectors;
  for (int vector : wanted) {
    for (const Sym& extent : extents) vector = codegen::fitting_vector(extent, vector);
    vectors.insert(vector);
  }
  return vectors;
}

/// From one thread for each row, to as many as its `longest` stage keeps busy.
void add_lanes(GpuLoopConfig config, double longest, bool may_run_across,
               std::vector<Config>& space) {
  for (; config.lanes <= config.threads; config.lanes *= 2) {
    if (config.lanes > 1 && config.lanes * config.vector >= 2 * longest) return;
    if (config.threads <= 256 || config.lanes == config.threads) space.emplace_back(config);
    if (may_run_across && config.lanes > 1 && config.lanes * 8 <= config.threads)
      space.emplace_back(GpuLoopConfig{config.threads, config.vector, config.lanes, true});
  }
}

std::vector<Config> row_space(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  const bool scans = has(kernel, Instruction::Kind::running);
  Shape extents{scans ? 1 : 0};
  double longest = 1;
  for (const fusion::Stage& stage : kernel.stages) {
    if (stage.loops.empty()) continue;
    extents.push_back(stage.loops.back().extent());
    const std::int64_t points =
        problem.assumed(element_count(fusion::extents_of(stage.loops)), 128);
    longest = std::max(longest, real(points));
  }
  // In another order, a running product could overflow where it should not.
  if (scans && !codegen::can_run_along_rows(kernel)) longest = 1;
  std::vector<Config> space;
  for (const int threads : {128, 256, 512, 1024}) {
    for (const int vector : vectors_for(extents, {1, 2, 4, 8})) {
      add_lanes({threads, vector}, longest, vector == 1 && !scans, space);
    }
  }
  return space;
}

std::vector<Config> map_space(const Problem& problem) {
  constexpr std::int64_t kMostStagedBytes = 48 << 10;
  const Kernel& kernel = problem.kernel();
  const bool collides = codegen::colliding_store(kernel, kernel.stages.back()) != nullptr;
  const Shape loops = codegen::loops_of_pass(kernel, kernel.stages.front());
  std::int64_t staged = 0;
  const auto [down, loads] = codegen::find_transposition(kernel);
  for (const int id : loads) staged += bytes_of(kernel.instructions[id].dtype);
  std::vector<Config> space;
  for (const int threads : {256, 128, 512}) {
    for (const int vector :
         vectors_for({loops.size() > 1 ? loops.back().extent() : 0}, {1, 2, 4, 8})) {
      space.emplace_back(GpuLoopConfig{threads, vector});
      if (collides)
        space.emplace_back(GpuLoopConfig{.threads = threads, .vector = vector, .in_order = true});
    }
    for (const int tile : {32, 64}) {
      if (loads.empty() || kernel.stages.size() > 1 ||
          staged * tile * (tile + 1) > kMostStagedBytes)
        continue;
      for (const int vector : vectors_for({down.extent(), loops.back().extent()}, {1, 2, 4, 8})) {
        if (threads * vector <= tile * tile)
          space.emplace_back(GpuLoopConfig{.threads = threads, .vector = vector, .tile = tile});
      }
    }
  }
  return space;
}

/// More blocks than the GPU can run at once gain nothing, and each needs some steps to get going.
std::vector<int> splits_for(const Problem& problem, double blocks, std::int64_t steps) {
  std::vector<int> splits{1};
  for (int count = 2; count <= kMostSplits && 2 * std::int64_t{count} <= steps; count *= 2) {
    if (blocks * count <= 4 * problem.target.multiprocessors) splits.push_back(count);
  }
  return splits;
}

double batch_of(const Problem& problem) { return problem.points(problem.kernel().batch()); }

struct Tiling {
  int block_rows;
  int block_columns;
  int worker_rows;
  int worker_columns;
};

std::vector<Tiling> tilings_for(const codegen::Engine& engine) {
  if (engine.has_tensor_cores) {
    return {{128, 256, 64, 64}, {256, 128, 64, 64}, {128, 128, 64, 64}, {128, 128, 64, 32},
            {128, 64, 64, 32},  {64, 128, 32, 64},  {128, 64, 32, 32},  {64, 64, 32, 32},
            {128, 32, 32, 32},  {32, 128, 32, 32},  {64, 32, 16, 32},   {32, 64, 16, 32},
            {32, 32, 16, 16},   {16, 128, 16, 32},  {16, 64, 16, 16},   {64, 16, 16, 16},
            {16, 32, 16, 16}};
  }
  return {{128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {128, 64, 8, 4},
          {64, 64, 8, 4},   {64, 64, 4, 4},  {64, 32, 4, 4},  {32, 64, 4, 4},
          {32, 32, 4, 4},   {16, 64, 4, 4},  {64, 16, 4, 4}};
}

void add_variants(const Problem& problem, GpuMatmulConfig config, std::vector<Config>& space) {
  const Kernel& kernel = problem.kernel();
  const codegen::Engine engine = codegen::engine_of(kernel, problem.target);
  const double blocks =
      batch_of(problem) *
      static_cast<double>(ceil_div(problem.outer_extent(-2), config.block_rows) *
                          ceil_div(problem.outer_extent(-1), config.block_columns));
  const std::int64_t steps =
      ceil_div(problem.typical(kernel.anchor.value().depth), config.block_depth);
  const std::set<int> vectors = vectors_for({kernel.outer.back().extent()}, {4, 8});
  for (const int stages : {3, 2, 4, 5}) {
    config.stages = stages;
    if (shared_bytes_of(config, engine) > problem.target.shared_bytes) continue;
    for (const int splits : splits_for(problem, blocks, steps)) {
      config.splits = splits;
      for (const int vector : vectors) {
        config.vector = vector;
        space.emplace_back(config);
      }
    }
  }
}

std::vector<Config> matmul_space(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  const codegen::Engine engine = codegen::engine_of(kernel, problem.target);
  std::vector<Config> space;
  for (const auto [rows, columns, worker_rows, worker_columns] : tilings_for(engine)) {
    for (const int bytes : {64, engine.has_tensor_cores ? 128 : 32}) {
      const GpuMatmulConfig config{rows, columns, bytes / static_cast<int>(bytes_of(engine.dtype)),
                                   worker_rows, worker_columns};
      if (registers_of(config, kernel, problem.target) <= kMostRegisters)
        add_variants(problem, config, space);
    }
  }
  if (problem.may_use_library && codegen::can_use_library(kernel))
    space.emplace_back(GpuMatmulConfig{.vector = 4, .by_library = true});
  return space;
}

std::vector<Config> attention_space(const Problem& problem) {
  constexpr std::array<std::pair<int, int>, 5> kBlocks{
      {{4, 16}, {4, 32}, {8, 16}, {2, 16}, {1, 16}}};
  const Kernel& kernel = problem.kernel();
  const std::int64_t keys = problem.assumed(kernel.anchor.value().keys, 512);
  std::vector<Config> space{GpuAttentionConfig{}};
  if (!codegen::can_flash(kernel)) return space;
  for (const auto& [warps, warp_rows] : kBlocks) {
    const auto parts =
        static_cast<double>(ceil_div(problem.outer_extent(-2), std::int64_t{warps} * warp_rows));
    for (const int block_keys : {64, 32, 128, 16}) {
      GpuAttentionConfig config{warps, warp_rows, block_keys, 1,
                                operand_dtype(kernel, 0) == DType::f32 ? 4 : 8};
      if (registers_of(config, kernel) > kMostRegisters ||
          shared_bytes_of(config, kernel) > problem.target.shared_bytes)
        continue;
      for (const int splits :
           splits_for(problem, batch_of(problem) * parts, 2 * ceil_div(keys, block_keys))) {
        config.splits = splits;
        space.emplace_back(config);
      }
    }
  }
  return space;
}

}  // namespace

int registers_of(const GpuMatmulConfig& config, const Kernel& kernel, const Target& target) {
  const codegen::Engine engine = codegen::engine_of(kernel, target);
  const int sums = config.worker_rows * config.worker_columns;
  const int sides = config.worker_rows + config.worker_columns;
  if (engine.has_tensor_cores) return sums / codegen::kWarp + sides / 2;
  return sums * static_cast<int>(bytes_of(engine.dtype)) / 4 + 4 * sides;
}

int registers_of(const GpuAttentionConfig& config, const Kernel& kernel) {
  constexpr int kForOperands = 48;
  const bool is_single = operand_dtype(kernel, 0) == DType::f32;
  const auto width = static_cast<int>(kernel.outer.back().extent().constant());
  return config.warp_rows * (width + config.block_keys * 3 / 2) / codegen::kWarp +
         kForOperands * (is_single ? 2 : 1);
}

std::string register_class_of(Config config) {
  if (auto* it = std::get_if<GpuMatmulConfig>(&config)) it->stages = it->splits = it->vector = 1;
  if (auto* it = std::get_if<GpuAttentionConfig>(&config)) it->splits = 1;
  return to_string(config);
}

std::vector<Config> gpu_space(const Problem& problem) {
  const auto& anchor = problem.kernel().anchor;
  if (!anchor)
    return codegen::has_shared_rows(problem.kernel()) ? row_space(problem) : map_space(problem);
  return anchor->op == ir::Op::attention ? attention_space(problem) : matmul_space(problem);
}

}  // namespace tilestitch::autotune
