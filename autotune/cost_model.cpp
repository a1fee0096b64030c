// The model is of a generic core that starts two vector operations and two loads in each cycle.
#include "autotune/cost_model.h"

#include <algorithm>
#include <cmath>

#include "autotune/space.h"
#include "codegen/expressions.h"

namespace tilestitch::autotune {
namespace {

using fusion::Instruction;
using Kind = Instruction::Kind;

constexpr double kPorts = 2;
constexpr double kLatency = 4;
constexpr double kL2BytesPerCycle = 32;
constexpr double kL3BytesPerCycle = 16;
constexpr double kMemoryBytesPerCycle = 6;
/// The share of a prefetched transfer that the arithmetic does not hide.
constexpr double kExposed = 0.15;
constexpr double kCyclesPerClaim = 150;
constexpr double kCyclesPerTile = 40;
constexpr double kCyclesPerPackedVector = 4;

double real(std::int64_t count) { return static_cast<double>(count); }
double blocks(double total, double block) { return std::ceil(total / block); }

double points(const Problem& problem, const Shape& loops) {
  return real(problem.typical(element_count(fusion::extents_of(loops))));
}

/// Threads finish at different times, by half a task on average.
double in_parallel(const Problem& problem, double cycles, double tasks) {
  tasks = std::max(tasks, 1.0);
  const double per_task = cycles / tasks + kCyclesPerClaim;
  const bool is_shared = problem.threads > 1 && tasks > 1;
  return per_task * (blocks(tasks, problem.threads) + (is_shared ? 0.25 : 0));
}

/// One vector's worth of a stage, with the vectors running along `loop`.
double vector_cycles(const Problem& problem, const fusion::Stage& stage, const Sym& loop) {
  const fusion::Kernel& kernel = problem.kernel();
  double operations = 0;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == Kind::apply) operations += info(it.op).cost;
    if (it.kind != Kind::load && it.kind != Kind::store) continue;
    const auto stride = it.index.stride_along(loop);
    const bool is_plain = codegen::is_local(kernel, it) || stride == Sym(0) || stride == Sym(1);
    operations += is_plain ? 2 : 4 * problem.lanes();
  }
  return operations / kPorts;
}

double cycles_of(const Problem& problem, const codegen::LoopConfig& config) {
  const fusion::Kernel& kernel = problem.kernel();
  const double lanes = problem.lanes();
  const double rows = points(problem, kernel.outer);
  const double last_rows = real(problem.outer_extent(-1));
  double cycles = 0;
  double elements = 0;
  for (const fusion::Stage& stage : kernel.stages) {
    const double inner = points(problem, stage.loops);
    elements = std::max(elements, rows * inner);
    if (config.across_rows || stage.loops.empty()) {
      const double share = config.across_rows ? blocks(last_rows, lanes) / last_rows : 1;
      cycles += rows * share * inner * vector_cycles(problem, stage, kernel.outer.back());
      continue;
    }
    const double length = std::max(real(problem.typical(stage.loops.back().extent())), 1.0);
    const bool reduces = std::ranges::any_of(
        stage.effects, [&](int id) { return kernel.instructions[id].kind == Kind::total; });
    const double chain = reduces ? kLatency / config.unroll : 0;
    const double step = std::max(vector_cycles(problem, stage, stage.loops.back()), chain);
    const double fold = reduces ? kLatency * (std::log2(lanes) + config.unroll) : 0;
    cycles += rows * (inner / length * blocks(length, lanes) * step + fold);
  }
  for (const fusion::Kernel::Buffer& buffer : kernel.buffers) {
    const double touched = std::min(real(problem.typical(buffer.elements)), elements);
    cycles += touched * real(bytes_of(buffer.dtype)) / kL3BytesPerCycle;
  }
  return in_parallel(problem, cycles, std::min(rows, blocks(elements, real(config.chunk))));
}

/// One panel of a product: `rows` rows, `depth` steps.
double panel_cycles(double rows, double depth, int tile_rows, int vectors) {
  const auto tile = [&](double height) {
    const double step =
        std::max({height * vectors / kPorts, (height + vectors) / kPorts, kLatency});
    // Loads are not quite free, which favours square tiles.
    return depth * (step + 0.05 * (height + vectors)) + kCyclesPerTile + height * vectors;
  };
  const double left_over = std::fmod(rows, tile_rows);
  return std::floor(rows / tile_rows) * tile(tile_rows) + (left_over > 0 ? tile(left_over) : 0);
}

double cycles_of(const Problem& problem, const codegen::MatmulConfig& config,
                 const fusion::Anchor& anchor) {
  const fusion::Kernel& kernel = problem.kernel();
  const double element = real(bytes_of(anchor.dtype));
  const double m = real(problem.outer_extent(-2));
  const double n = real(problem.outer_extent(-1));
  const double k = std::max(real(problem.typical(anchor.depth)), 1.0);
  const double width = config.tile_vectors * problem.lanes();
  const double row_blocks = blocks(m, real(config.block_rows));
  const double column_blocks = blocks(n, real(config.block_columns));
  const double slabs = blocks(k, real(config.block_depth));
  const double rows = std::min(m, real(config.block_rows));
  const double depth = k / slabs;
  const double panels = blocks(n, width);

  const auto panel = [&](double height) {
    return panel_cycles(height, depth, config.tile_rows, config.tile_vectors);
  };
  double cycles =
      panels * slabs * ((row_blocks - 1) * panel(rows) + panel(m - (row_blocks - 1) * rows));
  if (anchor.op == ir::Op::matmul) {
    cycles += row_blocks * panels * k * config.tile_vectors * kCyclesPerPackedVector;
  }
  const double b_rate = problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle;
  cycles += kExposed * row_blocks * n * k * element / b_rate;

  // The left operand is read again for each panel, from L2 if it has stayed there.
  const double l2 = 0.75 * real(problem.target.l2_bytes) / element;
  const double beside = 3 * width * depth + (slabs > 1 ? rows * real(config.block_columns) : 0);
  const double trips = rows * k + beside < l2       ? std::max(problem.threads / row_blocks, 1.0)
                       : rows * depth + beside < l2 ? column_blocks
                                                    : panels;
  cycles += m * k * element * (trips / kL3BytesPerCycle / 2 + kExposed * panels / kL2BytesPerCycle);
  cycles += m * n / problem.lanes() * vector_cycles(problem, kernel.stages[0], kernel.outer.back());

  const double batch = points(problem, kernel.outer) / (m * n);
  return in_parallel(problem, batch * cycles, batch * row_blocks * column_blocks);
}

double cycles_of(const Problem& problem, const codegen::AttentionConfig& config,
                 const fusion::Anchor& anchor) {
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double key_width = real(problem.typical(anchor.depth));
  const double width = config.tile_vectors * problem.lanes();
  double keys = std::max(real(problem.typical(anchor.keys)), 1.0);
  if (anchor.causal) keys = std::min(keys, (queries + width) / 2);
  const double slabs = blocks(keys, real(config.block_keys));
  const double slab = keys / slabs;

  double cycles = panel_cycles(slab, key_width, config.tile_rows, config.tile_vectors) +
                  panel_cycles(value_width, slab, config.tile_rows, config.tile_vectors) +
                  config.tile_vectors * (slab * info(ir::Op::exp).cost + value_width);
  const double resident = (slab + key_width + value_width) * width * real(bytes_of(anchor.dtype));
  if (resident > real(problem.target.l1_bytes)) cycles *= 1 + kExposed / 2;
  const double tasks =
      points(problem, problem.kernel().outer) / (queries * value_width) * blocks(queries, width);
  return in_parallel(problem, tasks * slabs * cycles, tasks);
}

double estimate(const Problem& problem, const Config& config) {
  const auto& anchor = problem.kernel().anchor;
  if (!anchor) return cycles_of(problem, std::get<codegen::LoopConfig>(config));
  if (anchor->op == ir::Op::attention) {
    return cycles_of(problem, std::get<codegen::AttentionConfig>(config), *anchor);
  }
  return cycles_of(problem, std::get<codegen::MatmulConfig>(config), *anchor);
}

}  // namespace

std::vector<Estimate> rank_configs(const Problem& problem) {
  std::multimap<double, Config> by_cost;  // Of equals, the first in the space comes first.
  for (const Config& config : config_space(problem))
    by_cost.emplace(estimate(problem, config), config);
  std::vector<Estimate> ranking;
  ranking.reserve(by_cost.size());
  for (const auto& [cycles, config] : by_cost) ranking.push_back({config, cycles});
  return ranking;
}

}  // namespace tilestitch::autotune
