#include "codegen/cpu/cost_model.h"

#include <algorithm>

#include "codegen/expressions.h"
#include "runtime/engine.h"

namespace tilestitch::codegen::cpu {

double in_parallel(const Problem& problem, double cycles, double tasks) {
  constexpr double kCyclesPerClaim = 150;
  constexpr double kWaitForLastThread = 0.25;  // In tasks: threads never finish together.
  tasks = std::max(tasks, 1.0);
  const double per_task = cycles / tasks + kCyclesPerClaim;
  const bool is_shared = problem.threads > 1 && tasks > 1;
  return per_task * (blocks(tasks, problem.threads) + (is_shared ? kWaitForLastThread : 0));
}

double vector_cycles(const Problem& problem, const fusion::Stage& stage, const Sym& loop,
                     const std::vector<int>& transposed) {
  using enum Instruction::Kind;
  constexpr double kPlainAccess = 2;  // It and its address.
  constexpr double kAccessOfOneLane = 4;
  const Kernel& kernel = problem.kernel();
  double operations = 0;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (it.kind == apply) operations += info(it.op).cost;
    if (it.kind != load && it.kind != store) continue;
    const auto stride = it.index.stride_along(loop);
    const bool is_plain = is_local(kernel, it) || stride == Sym(0) || stride == Sym(1);
    const double scattered = std::ranges::count(transposed, id) > 0
                                 ? kPorts * kCyclesPerPackedVector
                                 : kAccessOfOneLane * problem.lanes();
    operations += is_plain ? kPlainAccess : scattered;
  }
  return operations / kPorts;
}

double panel_cycles(double rows, double depth, int tile_rows, int vectors, double issued) {
  constexpr double kHiddenLoad = 0.05;  // Loads are not quite free, which favours square tiles.
  const auto tile = [&](double height) {
    const double loads = height + vectors;
    const double step = std::max({height * vectors / issued, loads / kPorts, kLatency});
    return depth * (step + kHiddenLoad * loads) + kCyclesPerTile + height * vectors;
  };
  const double left_over = std::fmod(rows, tile_rows);
  return std::floor(rows / tile_rows) * tile(tile_rows) + (left_over > 0 ? tile(left_over) : 0);
}

double tile_panel_cycles(double rows, double depth, double issued) {
  constexpr double kCyclesForSums = 120;  // To wait for the last product, and store them.
  constexpr double kCyclesToResize = 150;
  constexpr double kSquare = kTilesAcross * kTileSide;
  const bool resizes = rows > kSquare && std::fmod(rows, kSquare) != 0;
  return blocks(rows, kTileSide) * kTileSide * kTilesAcross * depth / issued +
         blocks(rows, kSquare) * kCyclesForSums + (resizes ? 2 * kCyclesToResize : 0);
}

}  // namespace tilestitch::codegen::cpu
