// The family of attention with a warp for each query, which takes any dtype and any width.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/anchor_writer.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct QueryWarps {
  int warps = 4;  ///< Of a block.
};

std::string name_of(const QueryWarps& it) { return fmt::format("warps={}", it.warps); }
Knobs knobs_of(const QueryWarps& it) { return {{"warps", it.warps}}; }

Source source_of(const Kernel& kernel, const QueryWarps& tiling, const Target& /*target*/) {
  constexpr int kColumns = 4 * kWarp;  // That a warp sums at once, as in kernels/cuda/softmax.h.
  AnchorWriter writer(kernel, name_of(tiling), "attention");
  const Sym across = ceil_div(writer.column().extent(), kColumns);
  const Sym parts = ceil_div(writer.row().extent(), tiling.warps) * across;
  const Sym part = Sym::index("part", parts);
  writer.open_blocks(parts, 1, tiling.warps * kWarp, 0);
  writer.write_attention_problem();
  writer.write_epilogue(
      fmt::format("attention_by_rows<Softmax>(problem, {} + Index(threadIdx.x / kWarp), {}",
                  index_text(floor_div(part, max(across, 1)) * tiling.warps),
                  index_text(mod(part, max(across, 1)) * kColumns)),
      1);
  return writer.finish();
}

double cycles_of(const Problem& problem, const QueryWarps& tiling) {
  constexpr double kLoadsInFlight = 4;
  const fusion::Anchor& anchor = problem.anchor();
  const double value_width = real(problem.outer_extent(-1));
  const double rows = tiling.warps;
  double keys = real(problem.typical(anchor.keys));
  if (anchor.causal) keys = std::min(keys, (real(problem.outer_extent(-2)) + rows) / 2);
  const double loads = parts(keys, kWarp) * (value_width + real(problem.typical(anchor.depth)));
  const Pass pass{.blocks = parts(problem.points(problem.kernel().outer) / value_width, rows),
                  .threads = rows * kWarp,
                  .work = loads * rows * kWarp,
                  .waits = loads * kMemoryLatency / kLoadsInFlight};
  return with_traffic(problem, pass_cycles(problem, pass));
}

}  // namespace

extern constexpr Family kAttentionByRows{
    [](const Problem& it) { return is_anchored_on(it.kernel(), ir::Op::attention); },
    [](const Problem&) { return std::vector{Config(QueryWarps{})}; }};

}  // namespace tilestitch::codegen::cuda
