// The family of attention with an online softmax, and a query in each lane.

#include <algorithm>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/tiles.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cpu {
namespace {

struct AttentionTiling {
  RegisterTile tile;  ///< One task takes as many queries as it is wide.
  std::int64_t block_keys = 1;
};

std::string name_of(const AttentionTiling& it) {
  return fmt::format("tile={}x{},keys={}", it.tile.rows, it.tile.vectors, it.block_keys);
}

Knobs knobs_of(const AttentionTiling& it) {
  return {{"tile", sides(it.tile.rows, it.tile.vectors)}, {"keys", it.block_keys}};
}

Source source_of(const Kernel& kernel, const AttentionTiling& tiling, const Target& target) {
  AnchorWriter writer(kernel, name_of(tiling), {"attention"}, lanes_of(kernel, target));
  const auto& [tile, block_keys] = tiling;
  const fusion::Anchor& attention = writer.anchor();
  const Sym& columns = writer.columns();
  const std::int64_t width = std::int64_t{tile.vectors} * writer.lanes();
  writer.open_parts(ceil_div(writer.rows(), width),
                    attention.keys * (attention.depth + columns) * width);
  const auto lines = [&](const Sym& count) {
    return writer.reserve(attention.dtype, count * width);
  };
  const Sym stride = ceil_div(columns, writer.lanes()) * writer.lanes();
  writer.write_scratch(
      fmt::format("AttentionScratch<{}>", attention.dtype),
      {".queries = " + lines(attention.depth), ".scores = " + lines(block_keys),
       ".mask = " + lines(attention.has_mask() ? block_keys : 0), ".output = " + lines(columns),
       ".upright = " + lines(stride), ".upright_stride = " + index_text(stride)});

  // Its operands are not packed, which only the plainest engine can read.
  const Engine& engine = *engines_for(target, attention.dtype, attention.dtype).back();
  const Sym visible_keys =
      attention.causal || attention.has_mask() ? Sym::symbol("any") : attention.keys;
  writer.out().line("using Shape = AttentionRegisters<{}, {}>;",
                    tile.type(engine, visible_keys, block_keys, attention.depth),
                    tile.type(engine, value_width_of(kernel), tile.rows, visible_keys));
  writer.write_attention_problem();
  return writer.finish_with_epilogue(
      fmt::format("attention<Shape, Softmax>(problem, pieces, {}", block_keys));
}

double cycles_of(const Problem& problem, const AttentionTiling& tiling) {
  const fusion::Anchor& anchor = problem.anchor();
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double key_width = real(problem.typical(anchor.depth));
  const double width = tiling.tile.vectors * problem.lanes();
  double keys = std::max(real(problem.typical(anchor.keys)), 1.0);
  // On average, a causal query sees half of the keys.
  if (anchor.causal) keys = std::min(keys, (queries + width) / 2);
  const double slabs = blocks(keys, real(tiling.block_keys));
  const double slab = keys / slabs;

  double cycles = panel_cycles(slab, key_width, tiling.tile.rows, tiling.tile.vectors) +
                  panel_cycles(value_width, slab, tiling.tile.rows, tiling.tile.vectors) +
                  tiling.tile.vectors * (slab * info(ir::Op::exp).cost + value_width);
  const double resident = (slab + key_width + value_width) * width * real(bytes_of(anchor.dtype));
  if (resident > real(problem.target.l1_bytes)) cycles *= 1 + kExposed / 2;
  const double tasks =
      problem.points(problem.kernel().outer) / (queries * value_width) * blocks(queries, width);
  return in_parallel(problem, tasks * slabs * cycles, tasks);
}

std::vector<Config> attention_space(const Problem& problem) {
  std::vector<Config> space;
  // A block of keys is whole vectors, and a multiple of any unrolling.
  const auto blocks_of_keys =
      even_blocks(problem.anchor().keys, problem, std::max(problem.lanes(), 4), {48, 64, 128, 256});
  for (const RegisterTile tile : register_tiles(problem.target, problem.outer_extent(-1))) {
    for (const std::int64_t keys : blocks_of_keys) space.emplace_back(AttentionTiling{tile, keys});
  }
  return space;
}

}  // namespace

extern constexpr Family kAttention{
    [](const Problem& it) { return is_anchored_on(it.kernel(), ir::Op::attention); },
    attention_space};

}  // namespace tilestitch::codegen::cpu
