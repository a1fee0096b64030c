#include "codegen/cuda/cost_model.h"

#include "base/number.h"

namespace tilestitch::codegen::cuda {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;

constexpr double kLineBytes = 128;
constexpr double kWidestAccessBytes = 16;

}  // namespace

Rates& rates() {
  static Rates instance;
  return instance;
}

double overlapped(double a, double b) { return std::max(a, b) + rates().exposed * std::min(a, b); }

double with_traffic(const Problem& problem, double cycles) {
  const double traffic = real(problem.typical(traffic_of(problem.kernel())));
  return overlapped(cycles, traffic / rates().memory_bytes / problem.target.multiprocessors);
}

double pass_cycles(const Problem& problem, const Pass& pass) {
  const double for_each = parts(pass.blocks, problem.target.multiprocessors);
  const double at_once =
      std::max(std::floor(std::min(pass.resident, kThreadsAtOnce / pass.threads)), 1.0);
  return rates().launch +
         overlapped(for_each * pass.work * rates().work,
                    std::max(for_each / at_once, 1.0) * pass.waits * rates().waits);
}

double step_cycles(const Problem& problem, const Stage& stage, const WarpLayout& layout,
                   const std::vector<int>& transposed) {
  constexpr double kIndexInstructions = 8;
  // Through shared memory, each element is stored, loaded and converted.
  constexpr double kTransposedElement = 3;
  const Kernel& kernel = problem.kernel();
  const std::vector<bool> packed = find_packed(kernel, layout.loop, layout.vector);
  double cycles = kIndexInstructions / kWarpInstructions;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == Kind::apply) cycles += info(it.op).cost * layout.vector / kWarpInstructions;
    if ((it.kind != Kind::load && it.kind != Kind::store) || is_local(kernel, it)) continue;
    const double bytes = real(bytes_of(it.dtype));
    const auto stride_of = [&](const Sym& loop) {
      if (loop == 0) return kLineBytes;
      // An index with no single stride mostly moves by 1, as in a reshaped view. It counts as 2.
      return std::fabs(real(problem.typical(it.index.stride_along(loop).value_or(2)))) * bytes;
    };
    if (std::ranges::count(transposed, id) > 0) {
      cycles += 2 + kTransposedElement * layout.vector;
      continue;
    }
    const double stride = stride_of(layout.loop);
    const double others = kWarp / layout.along;
    const double lines =
        std::min(parts(layout.along * layout.vector * stride, kLineBytes), layout.along) *
        std::min(parts(others * stride_of(layout.other), kLineBytes), others);
    const double accesses = stride == 0  ? 1
                            : packed[id] ? parts(layout.vector * bytes, kWidestAccessBytes)
                                         : layout.vector;
    // Each line that an access touches takes a cycle, or two to be written.
    cycles += accesses * (1 + lines * (it.kind == Kind::store ? 2 : 1));
  }
  return cycles;
}

double row_cycles(const Problem& problem, const std::vector<Stage>& stages,
                  const RowTiling& tiling) {
  constexpr double kUnrolled = 4;        // Steps whose loads are in flight together.
  constexpr double kSlowerLocals = 1.3;  // If they do not fit the registers.
  const Kernel& kernel = problem.kernel();
  const int slots = tiling.threads / tiling.lanes;
  Pass pass{parts(problem.points(kernel.outer), slots), real(tiling.threads)};
  const auto spaces = find_spaces(kernel, tiling, problem.target);
  double detour = 1;
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    const auto& [role, dtype, elements] = kernel.buffers[i];
    if (role != Kernel::Buffer::Role::local || spaces[i] == MemorySpace::registers) continue;
    const double bytes = std::max(real(problem.typical(elements) * bytes_of(dtype) * slots), 1.0);
    detour = kSlowerLocals;
    if (spaces[i] == MemorySpace::shared) {
      pass.resident = std::min(pass.resident, real(problem.target.shared_bytes) / bytes);
    } else {
      pass.work += 2 * bytes / rates().memory_bytes;
    }
  }
  // Totals meet by shuffles within a warp, and through shared memory beyond it.
  const double meeting = 2 * std::log2(tiling.lanes) +
                         (tiling.lanes > kWarp || tiling.across_rows ? rates().barrier / 2 : 0);
  for (const Stage& stage : stages) {
    const Instruction& last = kernel.instructions[stage.effects.back()];
    if (last.kind == Kind::sort) {
      const double keys = std::max(real(problem.typical(last.extent)), 2.0);
      // A bitonic sort has a barrier after each of its rounds.
      pass.waits +=
          std::pow(std::log2(keys), 2) * (parts(keys, 2 * tiling.lanes) + 1) * rates().barrier;
    }
    if (stage.loops.empty()) continue;
    const Sym& inner = stage.loops.back();
    const WarpLayout layout =
        tiling.across_rows ? WarpLayout{kernel.outer.back(), real(std::min(slots, kWarp)), inner}
                           : WarpLayout{inner, real(std::min(tiling.lanes, kWarp)),
                                        kernel.outer.back(), tiling.vector};
    const double steps = parts(problem.points(stage.loops), tiling.lanes * tiling.vector);
    const double cycles = steps * step_cycles(problem, stage, layout) * detour + meeting;
    pass.work += cycles * tiling.threads / kWarp;
    pass.waits += parts(steps, kUnrolled) * kMemoryLatency + kInstructionLatency * cycles;
  }
  return pass_cycles(problem, pass);
}

double main_loop_cycles(const Problem& problem, const MainLoop& loop) {
  constexpr double kRegistersAtOnce = 65536;
  constexpr double kStalls = 1.3;  // A warp cannot keep even its own scheduler busy.
  constexpr double kSchedulers = 4;
  constexpr int kOtherRegisters = 32;
  const Kernel& kernel = problem.kernel();
  const Shape batch = kernel.batch();
  const int vector = fitting_vector(kernel.outer.back().extent(), loop.vector);
  const double steps = parts(loop.steps, loop.splits);
  const double epilogue =
      loop.results / kWarp / vector *
      step_cycles(problem, kernel.stages.front(), {kernel.outer.back(), kWarp, 0, vector});
  const double busy = loop.busy * rates().arithmetic;
  // A warp has only its own scheduler's share of the units.
  const double alone = kStalls * busy * std::max(kSchedulers * kWarp / loop.threads, 1.0);
  const double issuing = loop.bytes / kWidestAccessBytes / loop.threads * rates().copy;
  const Pass pass{
      problem.points(batch) * loop.tiles * loop.splits, real(loop.threads),
      steps * overlapped(busy, loop.bytes / rates().l2_bytes) + epilogue,
      steps * (std::max(alone + issuing, kMemoryLatency / (loop.stages - 1)) + rates().barrier) +
          2 * kMemoryLatency + epilogue,
      std::min(real(problem.target.shared_bytes) / real(loop.shared_bytes),
               kRegistersAtOnce / loop.threads / (loop.registers + kOtherRegisters))};
  return pass_cycles(problem, pass) + merging_cycles(problem, loop.splits);
}

double merging_cycles(const Problem& problem, int splits) {
  if (splits == 1) return 0;
  const double slab_bytes = 2 * problem.points(problem.kernel().outer) * splits * sizeof(float);
  return rates().launch + slab_bytes / rates().l2_bytes / problem.target.multiprocessors +
         splits * rates().barrier;
}

std::vector<int> splits_for(const Problem& problem, double blocks, std::int64_t steps) {
  constexpr int kMostSplits = 64;
  constexpr std::int64_t kFewestSteps = 2;  // Of one block, so that its pipeline fills.
  constexpr int kBlocksAtOnce = 4;          // On a multiprocessor. More gain nothing.
  std::vector<int> splits{1};
  for (int count = 2; count <= kMostSplits && kFewestSteps * count <= steps; count *= 2) {
    if (blocks * count <= kBlocksAtOnce * problem.target.multiprocessors) splits.push_back(count);
  }
  return splits;
}

}  // namespace tilestitch::codegen::cuda
