// The family of matrix products by wgmma, for sm_90a.

#include <array>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/cuda/warp_groups.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct GroupProductTiling {
  static constexpr int kDepth = kStripWidth;

  int rows = 0;
  int columns = 0;
  int consumers = 1;
  bool take_turns = false;  ///< Whether each consumer has tiles of its own, or they share each.
  int stages = 0;
  int splits = 1;  ///< Of the depth, over tiles.

  std::int64_t stage_bytes() const { return std::int64_t{2} * kDepth * (rows + columns); }
  GroupBlock block() const { return {consumers, stages * stage_bytes()}; }
};

constexpr int kGroupProductVector = 8;

std::string name_of(const GroupProductTiling& it) {
  return fmt::format("wgmma={}x{},consumers={},stages={}{}{}", it.rows, it.columns, it.consumers,
                     it.stages, it.take_turns ? ",turns" : "",
                     unless_plain("splits", it.splits, 1));
}

Knobs knobs_of(const GroupProductTiling& it) {
  return {{"block", sides(it.rows, it.columns)},
          {"consumers", it.consumers},
          {"turns", it.take_turns ? 1 : 0},
          {"stages", it.stages, false},
          {"splits", it.splits, false}};
}

std::optional<MappedOperand> map_factor(const Kernel& kernel, int operand) {
  const Sym& depth = kernel.anchor.value().depth;
  return operand == 0 ? map_operand(kernel, 0, kernel.row().extent(), depth)
                      : map_operand(kernel, 1, depth, kernel.column().extent());
}

Source source_of(const Kernel& kernel, const GroupProductTiling& tiling, const Target& target) {
  GroupWriter writer(kernel, name_of(tiling), "hopper/matmul");
  const Sym& rows = kernel.row().extent();
  const Sym& columns = kernel.column().extent();
  const int vector = fitting_vector(columns, kGroupProductVector);
  const MappedOperand left = map_factor(kernel, 0).value();
  const MappedOperand right = map_factor(kernel, 1).value();
  writer.add_operand("a", left, tiling.rows, GroupProductTiling::kDepth);
  writer.add_operand("b", right, GroupProductTiling::kDepth, tiling.columns);
  writer.open_tiles(
      fmt::format("HopperProduct<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}>", operand_dtype(kernel, 0),
                  tiling.rows, tiling.columns, !left.is_transposed, right.is_transposed,
                  tiling.consumers, tiling.take_turns, tiling.stages, tiling.splits, vector),
      tiling.block(), ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns),
      tiling.splits, target.multiprocessors);
  writer.write_results(fmt::format("run(Product{}, a, b, part, split", writer.size_text()),
                       tiling.splits, vector);
  return writer.finish();
}

double tiles_of(const Problem& problem, const GroupProductTiling& tiling) {
  return problem.points(problem.kernel().batch()) *
         parts(real(problem.outer_extent(-2)), tiling.rows) *
         parts(real(problem.outer_extent(-1)), tiling.columns);
}

std::int64_t steps_of(const Problem& problem) {
  return ceil_div(problem.typical(problem.anchor().depth), GroupProductTiling::kDepth);
}

double cycles_of(const Problem& problem, const GroupProductTiling& tiling) {
  constexpr double kDepth = GroupProductTiling::kDepth;
  const double results = real(tiling.rows) * tiling.columns;
  // Each 64 rows read the whole of the right operand's stage.
  const double reads = 2 * kDepth * tiling.rows / kGroupRows * (kGroupRows + tiling.columns);
  const double step =
      std::max(group_step_cycles(results * kDepth, reads, real(tiling.stage_bytes())),
               2 * kMemoryLatency / (tiling.stages - 1));
  const double loop = parts(real(steps_of(problem)), tiling.splits) * step;
  const double epilogue = group_epilogue_cycles(
      problem, results, tiling.take_turns ? 1 : tiling.consumers, kGroupProductVector);
  const double tiles =
      parts(tiles_of(problem, tiling) * tiling.splits, problem.target.multiprocessors);
  const double later_tile =
      tiling.take_turns ? std::max(loop, (loop + epilogue) / 2) : loop + epilogue;
  const Pass pass{.threads = real(tiling.block().threads()),
                  .work = 2 * kMemoryLatency + loop + epilogue + (tiles - 1) * later_tile};
  return with_traffic(problem, pass_cycles(problem, pass) + merging_cycles(problem, tiling.splits));
}

bool suits_group_product(const Problem& problem) {
  if (!suits_warp_groups(problem, ir::Op::matmul)) return false;
  const fusion::Anchor& product = problem.anchor();
  return product.operands.size() == 2 && !product.windows && !product.gathered &&
         map_factor(problem.kernel(), 0) && map_factor(problem.kernel(), 1);
}

std::vector<Config> group_product_space(const Problem& problem) {
  // No consumer has more than 128 registers of sums.
  constexpr auto kShapes = std::to_array<GroupProductTiling>({{128, 256, 2},
                                                              {256, 128, 2},
                                                              {128, 192, 2},
                                                              {128, 128, 2},
                                                              {128, 64, 2},
                                                              {128, 128, 2, true},
                                                              {64, 256, 2, true},
                                                              {64, 128, 2, true},
                                                              {64, 128, 1},
                                                              {64, 64, 1}});
  std::vector<Config> space;
  for (GroupProductTiling tiling : kShapes) {
    for (const int stages : {8, 6, 4, 3}) {
      tiling.stages = stages;
      if (tiling.block().shared_bytes() > problem.target.shared_bytes) continue;
      for (const int splits : splits_for(problem, tiles_of(problem, tiling), steps_of(problem))) {
        tiling.splits = splits;
        space.emplace_back(tiling);
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kHopperMatmul{suits_group_product, group_product_space};

}  // namespace tilestitch::codegen::cuda
