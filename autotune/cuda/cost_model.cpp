// The model is of a generic multiprocessor, with the published rates of an A100's. A pass takes as
// long as the slowest of what it needs: memory, the multiprocessors' units, or one thread's waits.
#include <algorithm>
#include <cmath>

#include "autotune/cuda/model.h"
#include "base/number.h"
#include "codegen/cuda/choices.h"
#include "codegen/transposition.h"

namespace tilestitch::autotune {
namespace {

using codegen::GpuLoopConfig;
using codegen::kWarp;
using fusion::Instruction;
using fusion::Kernel;
using fusion::Stage;
using Kind = Instruction::Kind;

constexpr double kLaunch = 3000;
constexpr double kLatency = 500;
constexpr double kBarrier = 40;
/// These are for each cycle of one multiprocessor.
constexpr double kMemoryBytes = 12;
constexpr double kL2Bytes = 40;
constexpr double kSharedBytes = 128;
constexpr double kTensorProducts = 1024;
constexpr double kPlainProducts = 64;
constexpr double kWarpInstructions = 2;

constexpr double kLineBytes = 128;
constexpr double kThreadsAtOnce = 2048;
constexpr double kRegistersAtOnce = 65536;
/// The share of what runs beside the slowest part that it does not hide.
constexpr double kExposed = 0.2;

double parts(double total, double part) { return std::ceil(std::max(total, 1.0) / part); }

double overlapped(double a, double b) { return std::max(a, b) + kExposed * std::min(a, b); }

struct Pass {
  double blocks = 1;
  double threads = 0;
  double work = 0;   ///< The cycles of a multiprocessor that one block takes up.
  double waits = 0;  ///< The cycles that one block lasts, even alone.
  double resident =
      kWarp;  ///< The most blocks on one multiprocessor, for other reasons than threads.
};

double cycles_of(const Problem& problem, const Pass& pass) {
  const double for_each = parts(pass.blocks, problem.target.multiprocessors);
  const double at_once =
      std::max(std::floor(std::min(pass.resident, kThreadsAtOnce / pass.threads)), 1.0);
  return kLaunch + overlapped(for_each * pass.work, std::max(for_each / at_once, 1.0) * pass.waits);
}

/// How a warp's threads lie over a stage: `along` neighbours walk `loop`, and the others `other`.
struct Spread {
  Sym loop;
  double along = kWarp;
  Sym other{};
  int vector = 1;
};

/// Of one step of a warp. Each line that an access touches takes a cycle.
double step_cycles(const Problem& problem, const Stage& stage, const Spread& spread,
                   const std::vector<int>& transposed = {}) {
  const Kernel& kernel = problem.kernel();
  const std::vector<bool> packed = codegen::find_packed(kernel, spread.loop, spread.vector);
  double cycles = 8 / kWarpInstructions;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == Kind::apply) cycles += info(it.op).cost * spread.vector / kWarpInstructions;
    if ((it.kind != Kind::load && it.kind != Kind::store) || codegen::is_local(kernel, it))
      continue;
    const double bytes = real(bytes_of(it.dtype));
    const auto stride_of = [&](const Sym& loop) {
      if (loop == 0) return kLineBytes;
      // One that is not even is mostly 1, as in a reshaped view.
      return std::fabs(real(problem.typical(it.index.stride_along(loop).value_or(2)))) * bytes;
    };
    if (std::ranges::count(transposed, id) > 0) {
      cycles += 2 + 3 * spread.vector;
      continue;
    }
    const double stride = stride_of(spread.loop);
    const double others = kWarp / spread.along;
    const double lines =
        std::min(parts(spread.along * spread.vector * stride, kLineBytes), spread.along) *
        std::min(parts(others * stride_of(spread.other), kLineBytes), others);
    const double accesses = stride == 0  ? 1
                            : packed[id] ? parts(spread.vector * bytes, 16)
                                         : spread.vector;
    cycles += accesses * (1 + lines * (it.kind == Kind::store ? 2 : 1));
  }
  return cycles;
}

double row_cycles(const Problem& problem, const std::vector<Stage>& stages,
                  const GpuLoopConfig& config) {
  constexpr double kUnrolled = 4;
  constexpr double kSlowerLocals = 1.3;
  const Kernel& kernel = problem.kernel();
  const int slots = config.threads / config.lanes;
  Pass pass{parts(problem.points(kernel.outer), slots), real(config.threads)};
  const auto residences = codegen::find_residences(kernel, config, problem.target);
  double detour = 1;
  for (std::size_t i = 0; i < residences.size(); ++i) {
    const auto& [role, dtype, elements] = kernel.buffers[i];
    if (role != Kernel::Buffer::Role::local || residences[i] == codegen::Residence::registers)
      continue;
    const double bytes = std::max(real(problem.typical(elements) * bytes_of(dtype) * slots), 1.0);
    detour = kSlowerLocals;
    if (residences[i] == codegen::Residence::shared) {
      pass.resident = std::min(pass.resident, real(problem.target.shared_bytes) / bytes);
    } else {
      pass.work += 2 * bytes / kMemoryBytes;
    }
  }
  const double meeting =
      2 * std::log2(config.lanes) + (config.lanes > kWarp || config.across_rows ? kBarrier / 2 : 0);
  for (const Stage& stage : stages) {
    const Instruction& last = kernel.instructions[stage.effects.back()];
    if (last.kind == Kind::sort) {
      const double keys = std::max(real(problem.typical(last.extent)), 2.0);
      pass.waits += std::pow(std::log2(keys), 2) * (parts(keys, 2 * config.lanes) + 1) * kBarrier;
    }
    if (stage.loops.empty()) continue;
    const Sym& inner = stage.loops.back();
    const Spread spread = config.across_rows
                              ? Spread{kernel.outer.back(), real(std::min(slots, kWarp)), inner}
                              : Spread{inner, real(std::min(config.lanes, kWarp)),
                                       kernel.outer.back(), config.vector};
    const double steps = parts(problem.points(stage.loops), config.lanes * config.vector);
    const double cycles = steps * step_cycles(problem, stage, spread) * detour + meeting;
    pass.work += cycles * config.threads / kWarp;
    pass.waits += parts(steps, kUnrolled) * kLatency + 4 * cycles;
  }
  return cycles_of(problem, pass);
}

double map_cycles(const Problem& problem, const Stage& stage, const GpuLoopConfig& config) {
  const Kernel& kernel = problem.kernel();
  const Instruction* colliding = codegen::colliding_store(kernel, stage);
  if (colliding != nullptr && config.in_order) {
    // Each update waits for the last.
    return row_cycles(problem, {stage}, {config.threads}) +
           problem.points(stage.loops) * kLatency / 2;
  }
  const Shape loops = codegen::loops_of_pass(kernel, stage);
  const int vector = colliding != nullptr ? 1 : config.vector;
  double blocks = parts(problem.points(loops), config.threads * vector);
  double steps = 1;
  std::vector<int> transposed;
  if (config.tile > 0) {
    const auto [down, loads] = codegen::find_transposition(kernel);
    const double height = std::max(problem.points({down}), 1.0);
    const double width = real(problem.outer_extent(-1));
    blocks = problem.points(loops) / height / width * parts(height, config.tile) *
             parts(width, config.tile);
    steps = real(config.tile) * config.tile / config.threads / vector;
    transposed = loads;
  }
  const double step = step_cycles(problem, stage, {loops.back(), kWarp, 0, vector}, transposed);
  const double passes = colliding != nullptr && colliding->op == ir::Op::copy ? 3 : 1;
  return passes *
         cycles_of(problem, {blocks, real(config.threads), steps * step * config.threads / kWarp,
                             kLatency + 4 * steps * step});
}

double cycles_of(const Problem& problem, const GpuLoopConfig& config) {
  const Kernel& kernel = problem.kernel();
  if (codegen::has_shared_rows(kernel)) return row_cycles(problem, kernel.stages, config);
  double cycles = 0;
  for (const Stage& stage : kernel.stages) cycles += map_cycles(problem, stage, config);
  return cycles;
}

/// The blocks of an anchor, each of which takes `steps` that keep its units `busy` and fetch
/// `bytes`.
struct Pipeline {
  double tiles = 1;
  int splits = 1;
  int threads = 0;
  int registers = 0;
  std::int64_t shared_bytes = 0;
  double steps = 0;
  double busy = 0;
  double bytes = 0;
  int stages = 2;
  double results = 0;  ///< Of one block.
  int vector = 1;
};

double cycles_of(const Problem& problem, const Pipeline& it) {
  constexpr double kSchedulers = 4;
  constexpr int kOtherRegisters = 32;
  const Kernel& kernel = problem.kernel();
  const Shape batch = kernel.batch();
  const int vector = codegen::fitting_vector(kernel.outer.back().extent(), it.vector);
  const double steps = parts(it.steps, it.splits);
  const double epilogue =
      it.results / kWarp / vector *
      step_cycles(problem, kernel.stages.front(), {kernel.outer.back(), kWarp, 0, vector});
  // A warp has only its own scheduler's share of the units, and cannot keep even that busy.
  const double alone = 1.3 * it.busy * std::max(kSchedulers * kWarp / it.threads, 1.0);
  const double issuing = it.bytes / 16 / it.threads * kBarrier / 2;
  const Pass pass{problem.points(batch) * it.tiles * it.splits, real(it.threads),
                  steps * overlapped(it.busy, it.bytes / kL2Bytes) + epilogue,
                  steps * (std::max(alone + issuing, kLatency / (it.stages - 1)) + kBarrier) +
                      2 * kLatency + epilogue,
                  std::min(real(problem.target.shared_bytes) / real(it.shared_bytes),
                           kRegistersAtOnce / it.threads / (it.registers + kOtherRegisters))};
  const double slab_bytes = 2 * problem.points(kernel.outer) * it.splits * sizeof(float);
  const double merging =
      kLaunch + slab_bytes / kL2Bytes / problem.target.multiprocessors + it.splits * kBarrier;
  return cycles_of(problem, pass) + (it.splits > 1 ? merging : 0);
}

double cycles_of(const Problem& problem, const codegen::GpuMatmulConfig& config) {
  const Kernel& kernel = problem.kernel();
  const codegen::Engine engine = codegen::engine_of(kernel, problem.target);
  const double element = real(bytes_of(engine.dtype));
  const double results = real(config.block_rows) * config.block_columns;
  const double rate =
      engine.has_tensor_cores ? kTensorProducts * 2 / element : kPlainProducts * 4 / element;
  // Threads that read the same element get it at once.
  const double reads = results * (1.0 / config.worker_rows + 1.0 / config.worker_columns) *
                       element / (engine.has_tensor_cores ? 1 : 2);
  return cycles_of(
      problem,
      Pipeline{parts(real(problem.outer_extent(-2)), config.block_rows) *
                   parts(real(problem.outer_extent(-1)), config.block_columns),
               config.splits, threads_of(config, engine),
               registers_of(config, kernel, problem.target), shared_bytes_of(config, engine),
               parts(real(problem.typical(kernel.anchor.value().depth)), config.block_depth),
               config.block_depth * overlapped(results / rate, reads / kSharedBytes),
               element * config.block_depth * (config.block_rows + config.block_columns),
               config.stages, results, config.vector});
}

double cycles_of(const Problem& problem, const codegen::GpuAttentionConfig& config) {
  const Kernel& kernel = problem.kernel();
  const fusion::Anchor& anchor = kernel.anchor.value();
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double width = value_width + real(problem.typical(anchor.depth));
  const double rows = config.warps * std::max(config.warp_rows, 1);
  double keys = real(problem.typical(anchor.keys));
  if (anchor.causal) keys = std::min(keys, (queries + rows) / 2);
  if (config.warp_rows == 0) {
    const double cycles = parts(keys, kWarp) * width;
    return cycles_of(problem, Pass{parts(problem.points(kernel.outer) / value_width, rows),
                                   rows * kWarp, cycles * rows * kWarp, cycles * kLatency / 4});
  }
  const double element = real(bytes_of(operand_dtype(kernel, 0)));
  const double rate = kTensorProducts / (element > 2 ? 6 : 1);  // An f32 product is three of TF32.
  const double softmax = rows * (config.block_keys * 12 + value_width) / kWarp / kWarpInstructions;
  const double bytes = config.block_keys * width * element;
  return cycles_of(problem, Pipeline{parts(queries, rows), config.splits, config.warps * kWarp,
                                     registers_of(config, kernel), shared_bytes_of(config, kernel),
                                     parts(keys, config.block_keys),
                                     overlapped(rows * config.block_keys * width / rate + softmax,
                                                config.warps * bytes / kSharedBytes),
                                     bytes, 2, rows * value_width, config.vector});
}

}  // namespace

double estimate_on_gpu(const Problem& problem, const Config& config) {
  double cycles = 0;
  if (const auto* it = std::get_if<GpuLoopConfig>(&config)) cycles = cycles_of(problem, *it);
  if (const auto* it = std::get_if<codegen::GpuMatmulConfig>(&config))
    cycles = cycles_of(problem, *it);
  if (const auto* it = std::get_if<codegen::GpuAttentionConfig>(&config))
    cycles = cycles_of(problem, *it);
  const double traffic = real(problem.typical(traffic_of(problem.kernel())));
  return overlapped(cycles, traffic / kMemoryBytes / problem.target.multiprocessors);
}

}  // namespace tilestitch::autotune
