// The family of integer products that wait for their weights: those of few rows, and of experts.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/cuda/product_writer.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct Streaming {
  int rows = 0;  ///< Of a block, whose columns are one panel.
  int warps = 0;
  int ahead = 0;   ///< The groups of weights that a warp loads at once.
  int splits = 1;  ///< Of the depth, over blocks.

  std::int64_t shared_bytes() const {
    return results_bytes(std::int64_t{warps} * rows, kPanelColumns, DType::i32);
  }
};

std::string name_of(const Streaming& it) {
  return fmt::format("streamed={},warps={},ahead={}{}", it.rows, it.warps, it.ahead,
                     unless_plain("splits", it.splits, 1));
}

Knobs knobs_of(const Streaming& it) {
  return {{"streamed", it.rows},
          {"warps", it.warps},
          {"ahead", it.ahead},
          {"splits", it.splits, false}};
}

/// A routed product has a block for each row. Most leave their row to an earlier one.
void write_run(ProductWriter& writer, const Streaming& tiling) {
  const fusion::Anchor& product = writer.anchor();
  const std::string rows = index_text(writer.row().extent());
  if (!product.is_routed())
    return writer.out().line("const Run run = run_of_tile<{}>(tile, {});", tiling.rows, rows);
  const fusion::Anchor::Matrix& routes = product.operands[2];
  writer.out().line("const Run run = run_from<{}>(tile, {}, &{}[{}], {}, {});", tiling.rows, rows,
                    buffer_name(writer.kernel(), routes.buffer), index_text(routes.offset),
                    index_text(routes.row_stride), product.route.extent());
  writer.out().line("if (run.top == run.end) return;");
  writer.out().line("const Index {} = run.route;", variable_name(product.route));
}

Source source_of(const Kernel& kernel, const Streaming& tiling, const Target& /*target*/) {
  ProductWriter writer(kernel, name_of(tiling), "streamed_matmul");
  const Sym& rows = writer.row().extent();
  // Blocks that read the same weights are neighbours, and so meet in the L2 cache.
  const Shape blocks{
      Sym::index("panel", writer.panel_count()), Sym::index("split", tiling.splits),
      Sym::index("tile", writer.anchor().is_routed() ? rows : ceil_div(rows, tiling.rows))};
  writer.open_pass_over(concatenated(writer.batch(), blocks), tiling.warps * kWarp,
                        tiling.shared_bytes());
  write_run(writer, tiling);
  writer.write_source("a", 0, DType::i8, {rows, writer.anchor().depth});
  writer.write_panels("b");
  writer.write_results(
      fmt::format("streamed_matmul<{}, {}, {}, {}>({}, a, b, run, panel, split", tiling.rows,
                  tiling.warps, tiling.ahead, tiling.splits, writer.size_text()),
      tiling.splits, 1);
  return writer.finish();
}

/// Those that find a row to multiply, for each split.
double streaming_blocks(const Problem& problem, int rows_of_block) {
  const double rows = real(problem.outer_extent(-2));
  const fusion::Anchor& product = problem.anchor();
  const double changes =
      product.is_routed() ? real(problem.typical(product.route.extent())) - 1 : 0;
  return problem.points(problem.kernel().batch()) *
         std::min(parts(rows, rows_of_block) + changes, rows) *
         parts(real(problem.outer_extent(-1)), kPanelColumns);
}

double cycles_of(const Problem& problem, const Streaming& tiling) {
  constexpr double kToLoadEightRows = 12;  // In instructions of a warp, for each group.
  const fusion::Anchor& product = problem.anchor();
  const int eights = tiling.rows / 8;
  const double groups = tiling.warps * tiling.ahead;
  const double weights = groups * kPanelColumns * ir::nibbles::kGroup;
  // It is a pipeline in registers, which waits once for each step.
  const MainLoop loop{
      .tiles = streaming_blocks(problem, tiling.rows) / problem.points(problem.kernel().batch()),
      .splits = tiling.splits,
      .threads = tiling.warps * kWarp,
      .registers = 8 * eights + tiling.ahead * (8 + 2 * eights),
      .shared_bytes = tiling.shared_bytes(),
      .steps = parts(real(problem.typical(product.depth)), groups * ir::nibbles::kGroup),
      .busy = groups * eights * kToLoadEightRows / kWarpInstructions +
              weights * cycles_to_decode(problem.kernel()),
      .bytes = weights * bytes_of_weight(problem.kernel()),
      .results = std::min(real(tiling.rows), real(problem.outer_extent(-2))) * kPanelColumns};
  return with_traffic(problem, main_loop_cycles(problem, loop));
}

bool can_stream(const Problem& problem) {
  constexpr std::int64_t kMostRows = 32;  // More share their weights better in shared memory.
  return reads_panels(problem.kernel()) && !is_float(problem.anchor().dtype) &&
         (problem.anchor().is_routed() || problem.outer_extent(-2) <= kMostRows);
}

std::vector<Config> streaming_space(const Problem& problem) {
  const std::int64_t groups =
      ceil_div(problem.typical(problem.anchor().depth), ir::nibbles::kGroup);
  std::vector<Config> space;
  for (const int rows : {8, 16}) {
    if (rows > 8 && provably_at_most(problem.kernel().row().extent(), 8)) continue;
    for (const int warps : {8, 4, 16}) {
      for (const int ahead : {4, 2, 8}) {
        const std::int64_t turns = ceil_div(groups, warps * ahead);
        for (const int splits : splits_for(problem, streaming_blocks(problem, rows), 2 * turns))
          space.emplace_back(Streaming{rows, warps, ahead, splits});
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kStreamedMatmul{can_stream, streaming_space};

}  // namespace tilestitch::codegen::cuda
