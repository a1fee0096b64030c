// The model is of a generic core that starts two vector operations and two loads in each cycle.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "autotune/cpu/model.h"
#include "codegen/expressions.h"
#include "codegen/transposition.h"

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
/// The share of the memory's bandwidth that a single stream fails to get.
constexpr double kOneStreamLoss = 0.35;
/// A longer stage has enough independent work in one register's worth.
constexpr double kMostChained = 60;
constexpr double kCyclesPerClaim = 150;
constexpr double kCyclesPerTile = 40;
constexpr double kCyclesPerPackedVector = 4;

double blocks(double total, double block) { return std::ceil(total / block); }

/// Threads finish at different times, by half a task on average.
double in_parallel(const Problem& problem, double cycles, double tasks) {
  tasks = std::max(tasks, 1.0);
  const double per_task = cycles / tasks + kCyclesPerClaim;
  const bool is_shared = problem.threads > 1 && tasks > 1;
  return per_task * (blocks(tasks, problem.threads) + (is_shared ? 0.25 : 0));
}

/// One vector's worth of a stage, with the vectors running along `loop`.
double vector_cycles(const Problem& problem, const fusion::Stage& stage, const Sym& loop,
                     const std::vector<int>& transposed = {}) {
  const fusion::Kernel& kernel = problem.kernel();
  double operations = 0;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == Kind::apply) operations += info(it.op).cost;
    if (it.kind != Kind::load && it.kind != Kind::store) continue;
    const auto stride = it.index.stride_along(loop);
    const bool is_plain = codegen::is_local(kernel, it) || stride == Sym(0) || stride == Sym(1);
    const double scattered =
        std::ranges::count(transposed, id) > 0 ? 2 * kCyclesPerPackedVector : 4 * problem.lanes();
    operations += is_plain ? 2 : scattered;
  }
  return operations / kPorts;
}

/// The loads that the config transposes in whole tiles. Others are copied element by element.
std::vector<int> transposed_loads(const Problem& problem, const codegen::LoopConfig& config) {
  if (config.strip == 0) return {};
  const auto [down, loads] = codegen::find_transposition(problem.kernel());
  const bool fills =
      std::min(problem.outer_extent(-1), problem.typical(down.extent())) >= problem.lanes();
  return fills ? loads : std::vector<int>{};
}

/// One pass of a stage along `loop`.
double loop_cycles(const Problem& problem, const codegen::LoopConfig& config,
                   const fusion::Stage& stage, const Sym& loop) {
  const fusion::Kernel& kernel = problem.kernel();
  const double length = std::max(real(problem.typical(loop.extent())), 1.0);
  const double width = problem.lanes() * config.unroll;
  const double work = vector_cycles(problem, stage, loop, transposed_loads(problem, config));
  const bool reduces = std::ranges::any_of(
      stage.effects, [&](int id) { return kernel.instructions[id].kind == Kind::total; });
  // Wider vectors hide the waits within a chain of operations, until they run out of registers.
  const double wait = (reduces ? kLatency : 1) + (work < kMostChained ? work / 2 : 0);
  const double spills = work < kMostChained ? 0 : work * (config.unroll - 1) / 8;
  const double step = work * config.unroll + wait / config.streams + spills;
  const double fold = reduces && !config.across_rows
                          ? kLatency * std::log2(width) / config.streams + config.unroll
                          : 0;
  return blocks(length, width) * step + (std::fmod(length, width) == 0 ? 0 : step / 2) + fold;
}

double cycles_of(const Problem& problem, const codegen::LoopConfig& config) {
  const fusion::Kernel& kernel = problem.kernel();
  const double rows = problem.points(kernel.outer);
  double cycles = 0;
  double elements = 0;
  for (const fusion::Stage& stage : kernel.stages) {
    const double count = rows * problem.points(stage.loops);
    elements = std::max(elements, count);
    if (!config.across_rows && stage.loops.empty()) {
      cycles += rows * vector_cycles(problem, stage, kernel.outer.back());
      continue;
    }
    const Sym& loop = config.across_rows ? kernel.outer.back() : stage.loops.back();
    cycles += count / std::max(real(problem.typical(loop.extent())), 1.0) *
              loop_cycles(problem, config, stage, loop);
  }
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const auto& [role, dtype, size] = kernel.buffers[i];
    const bool is_cold = role == fusion::Kernel::Buffer::Role::input && problem.inputs_are_cold &&
                         problem.planned.is_plan_input[i];
    const double rate =
        is_cold ? kMemoryBytesPerCycle * (1 - kOneStreamLoss / config.streams) : kL3BytesPerCycle;
    cycles += std::min(real(problem.typical(size)), elements) * real(bytes_of(dtype)) / rate;
  }
  // Side by side, rows make longer code, which must be worth compiling.
  if (config.streams > 1) cycles *= 1 + kExposed;
  const double last_rows = real(problem.outer_extent(-1));
  const double units = config.across_rows
                           ? rows / last_rows * blocks(last_rows, problem.lanes() * config.unroll)
                           : rows / config.streams;
  return in_parallel(problem, cycles, std::min(units, blocks(elements, real(config.chunk))));
}

/// The factor by which reading the left operand where it lies slows a register tile.
double left_penalty(const Problem& problem, const codegen::MatmulConfig& config,
                    const fusion::Anchor& anchor) {
  constexpr std::int64_t kSetPeriod = 4096;
  constexpr double kWays = 8;
  constexpr int kAddressRegisters = 8;
  if (anchor.windows) return config.tile_rows > kAddressRegisters ? 1.1 : 1;
  const std::int64_t element = bytes_of(operand_dtype(problem.kernel(), 0));
  const std::int64_t down = problem.typical(anchor.operands[0].row_stride) * element;
  const std::int64_t along = problem.typical(anchor.operands[0].column_stride) * element;
  if (along > 256) return along % 1024 == 0 ? 1.6 : 1.2;
  // Rows that are a multiple of 4 KiB apart compete for one set of the first cache.
  const double rivals = config.tile_rows * real(std::gcd(down, kSetPeriod)) / kSetPeriod;
  if (down == 0 || rivals < kWays / 2) return 1;
  return rivals < kWays ? 1.01 : 3;
}

/// Memory is fastest for a few long streams.
double share_of_bandwidth(const Problem& problem, const codegen::MatmulConfig& config,
                          const fusion::Anchor& anchor) {
  constexpr std::int64_t kMostStreams = 32;
  constexpr double kColumnsToStart = 32;
  const double width = config.tile_vectors * problem.lanes();
  const auto& right = anchor.operands[1];
  if (anchor.op == ir::Op::packed_matmul) {
    return 1 - kOneStreamLoss / blocks(width, real(right.row_stride.constant()));
  }
  const double run = config.block_depth <= kMostStreams ? real(config.block_columns) : width;
  const bool is_cut = right.column_stride == 1 && run < real(problem.typical(right.row_stride));
  return (1 - kOneStreamLoss) * (is_cut ? run / (run + kColumnsToStart) : 1);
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
  // A pair of bf16 counts as one element.
  const double k = std::max(real(problem.typical(anchor.depth)) / anchor.terms, 1.0);
  const double width = config.tile_vectors * problem.lanes();
  const double row_blocks = blocks(m, real(config.block_rows));
  const double column_blocks = blocks(n, real(config.block_columns));
  const double slabs = blocks(k * anchor.terms, real(config.block_depth));
  const double rows = std::min(m, real(config.block_rows));
  const double depth = k / slabs;
  const double panels = blocks(n, width);
  const double filled = (blocks(n, problem.lanes()) / config.tile_vectors + panels) / 2;

  const double pieces =
      anchor.windows ? blocks(depth * anchor.terms, real(anchor.windows->run_length.constant()))
                     : 1;
  const auto panel = [&](double height) {
    return pieces * panel_cycles(height, depth / pieces, config.tile_rows, config.tile_vectors);
  };
  double cycles =
      filled * slabs * ((row_blocks - 1) * panel(rows) + panel(m - (row_blocks - 1) * rows));
  if (config.packs_left) {
    cycles += column_blocks * m * k / problem.lanes() * 2 * kCyclesPerPackedVector;
  } else {
    cycles *= left_penalty(problem, config, anchor);
  }
  if (anchor.op == ir::Op::matmul) {
    cycles += row_blocks * panels * k * config.tile_vectors * kCyclesPerPackedVector;
  }
  const double b_rate = problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle;
  const double fetching =
      row_blocks * n * k * real(anchor.terms * bytes_of(operand_dtype(kernel, 1))) / b_rate;
  cycles = std::max(cycles, fetching / share_of_bandwidth(problem, config, anchor)) +
           kExposed * fetching;

  // The left operand is read again for each panel, from L2 if it has stayed there.
  const double l2 = 0.75 * real(problem.target.l2_bytes) / element;
  const double beside = 3 * width * depth + (slabs > 1 ? rows * real(config.block_columns) : 0);
  const double trips = rows * k + beside < l2       ? std::max(problem.threads / row_blocks, 1.0)
                       : rows * depth + beside < l2 ? column_blocks
                                                    : panels;
  cycles += m * k * element * (trips / kL3BytesPerCycle / 2 + kExposed * panels / kL2BytesPerCycle);
  cycles += m * n / problem.lanes() * vector_cycles(problem, kernel.stages[0], kernel.outer.back());

  const double batch = problem.points(kernel.outer) / (m * n);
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
      problem.points(problem.kernel().outer) / (queries * value_width) * blocks(queries, width);
  return in_parallel(problem, tasks * slabs * cycles, tasks);
}

double cycles_of(const Problem& problem, const codegen::FewQueriesConfig& config,
                 const fusion::Anchor& anchor) {
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double width = value_width + real(problem.typical(anchor.depth));
  const double keys = std::max(real(problem.typical(anchor.keys)), 1.0);
  const double bytes = width * real(bytes_of(anchor.dtype));
  const bool fits_l1 = real(config.block_keys) * bytes <= real(problem.target.l1_bytes);
  const double per_key =
      (width + info(ir::Op::exp).cost) / problem.lanes() / kPorts + (fits_l1 ? 1 : 2);
  const double parts = blocks(queries, config.queries);
  const double cycles =
      queries * (keys * per_key + blocks(keys, real(config.block_keys)) * 2 * kCyclesPerTile) +
      parts * keys * bytes * kExposed / kL3BytesPerCycle;
  const double batch = problem.points(problem.kernel().outer) / (queries * value_width);
  return in_parallel(problem, batch * cycles, batch * parts);
}

}  // namespace

double estimate_on_cpu(const Problem& problem, const Config& config) {
  const auto& anchor = problem.kernel().anchor;
  if (!anchor) return cycles_of(problem, std::get<codegen::LoopConfig>(config));
  if (const auto* few = std::get_if<codegen::FewQueriesConfig>(&config))
    return cycles_of(problem, *few, *anchor);
  if (anchor->op == ir::Op::attention) {
    return cycles_of(problem, std::get<codegen::AttentionConfig>(config), *anchor);
  }
  return cycles_of(problem, std::get<codegen::MatmulConfig>(config), *anchor);
}

}  // namespace tilestitch::autotune
