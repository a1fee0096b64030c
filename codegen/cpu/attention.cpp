// The family of attention with an online softmax, and a query in each lane.

#include <algorithm>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/few_queries.h"
#include "codegen/cpu/rule_writer.h"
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

const Engine& engine_of(const Kernel& kernel, const Target& target) {
  const DType dtype = operand_dtype(kernel, 0);
  return *engines_for(target, dtype, dtype).front();
}

/// The call for one sequence of several, up to its last arguments.
std::string packed_call(const AnchorWriter& writer, std::int64_t block_keys) {
  const fusion::Anchor::Matrix& table = writer.anchor().operands.back();
  return fmt::format("packed_attention<Shape, Softmax>(problem, {{&{}[{}], 0, {}}}, pieces, {}",
                     buffer_name(writer.kernel(), table.buffer),
                     index_text(table.offset + table.row_stride * writer.sequence()),
                     index_text(table.column_stride), block_keys);
}

Source source_of(const Kernel& kernel, const AttentionTiling& tiling, const Target& target) {
  const Engine& engine = engine_of(kernel, target);
  const bool is_packed = kernel.anchor.value().is_packed();
  const std::string header = is_packed ? "packed_attention" : to_string(kernel.anchor.value().op);
  AnchorWriter writer(kernel, name_of(tiling), {header, engine.header}, lanes_of(kernel, target));
  const auto& [tile, block_keys] = tiling;
  const fusion::Anchor& attention = writer.anchor();
  const Sym& columns = writer.columns();
  const std::int64_t width = std::int64_t{tile.vectors} * writer.lanes();
  writer.open_parts(ceil_div(is_packed ? attention.keys : writer.rows(), width),
                    attention.keys * (attention.depth + columns) * width);
  const bool hides = attention.has_mask() || attention.rule;
  const auto lines = [&](const Sym& count) {
    return writer.reserve(attention.dtype, count * width);
  };
  const Sym stride = ceil_div(columns, writer.lanes()) * writer.lanes();
  const Sym pairs = (max(attention.depth, stride) + writer.lanes()) * (block_keys + writer.lanes());
  writer.write_scratch(fmt::format("AttentionScratch<{}>", attention.dtype),
                       {".queries = " + lines(attention.depth), ".scores = " + lines(block_keys),
                        ".mask = " + lines(hides ? block_keys : 0), ".output = " + lines(columns),
                        ".upright = " + lines(stride), ".upright_stride = " + index_text(stride),
                        ".pairs = " + writer.reserve(DType::i32, engine.terms > 1 ? pairs : 0)});

  const Sym visible_keys = attention.causal || hides ? Sym::symbol("any") : attention.keys;
  writer.out().line("using Shape = AttentionRegisters<{}, {}>;",
                    tile.type(engine, visible_keys, block_keys, attention.depth),
                    tile.type(engine, value_width_of(kernel), tile.rows,
                              visible_keys + mod(visible_keys, engine.terms)));
  writer.write_attention_problem();
  if (is_packed) return writer.finish_with_epilogue(packed_call(writer, block_keys));
  if (attention.rule) {
    write_score_rule(writer, width);
    return writer.finish_with_epilogue(
        fmt::format("flex_attention<Shape, FlexSoftmax<{}>>(problem, table, rule, {}",
                    attention.lse, block_keys));
  }
  return writer.finish_with_epilogue(
      fmt::format("attention<Shape, Softmax>(problem, pieces, {}", block_keys));
}

/// A block of keys ends where one of the table's does. How many of those are hidden is not known.
Sym keys_in_a_row(const fusion::Anchor& anchor) {
  const bool has_table = anchor.rule && anchor.rule->block_keys != 0;
  return has_table ? min(anchor.keys, anchor.rule->block_keys) : anchor.keys;
}

double cycles_of(const Problem& problem, const AttentionTiling& tiling) {
  const fusion::Anchor& anchor = problem.anchor();
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double key_width = real(problem.typical(anchor.depth));
  const double width = tiling.tile.vectors * problem.lanes();
  double keys = std::max(
      real(problem.typical(anchor.rule ? keys_in_a_row(anchor) : keys_of(problem.kernel()))), 1.0);
  // Packed sequences differ in length, and each leaves half a tile empty on average.
  const double tiles = anchor.is_packed() ? queries / keys * std::max(keys / width + 0.5, 1.0)
                                          : blocks(queries, width);
  // On average, a causal query sees half of the keys.
  if (anchor.causal) keys = std::min(keys, (queries + width) / 2);
  const double slabs = blocks(keys, real(tiling.block_keys));
  const double slab = keys / slabs;

  const Engine& engine = engine_of(problem.kernel(), problem.target);
  const double repacking =
      engine.terms > 1 ? slab * value_width / problem.lanes() * kCyclesPerPackedVector / 2 : 0;
  double cycles = panel_cycles(engine, tiling.tile, slab, key_width / engine.terms) +
                  panel_cycles(engine, tiling.tile, value_width, slab / engine.terms) + repacking +
                  tiling.tile.vectors * (slab * info(ir::Op::exp).cost + value_width);
  const double resident = (slab + key_width + value_width) * width * real(bytes_of(anchor.dtype));
  if (resident > real(problem.target.l1_bytes)) cycles *= 1 + kExposed / 2;
  const double tasks = problem.points(problem.kernel().outer) / (queries * value_width) * tiles;
  return in_parallel(problem, tasks * slabs * cycles, tasks);
}

std::vector<Config> attention_space(const Problem& problem) {
  const Engine& engine = engine_of(problem.kernel(), problem.target);
  std::vector<Config> space;
  // A block of keys is whole vectors, and a multiple of any unrolling.
  const auto blocks_of_keys = even_blocks(
      keys_in_a_row(problem.anchor()), problem,
      std::max(problem.lanes(), engine.has_tiles ? kTileSide * engine.terms : 4 * engine.terms),
      {48, 64, 128, 256});
  for (const RegisterTile tile : register_tiles(problem.target, engine, problem.outer_extent(-1))) {
    for (const std::int64_t keys : blocks_of_keys) space.emplace_back(AttentionTiling{tile, keys});
  }
  return space;
}

bool has_query_lanes(const Problem& problem) {
  return is_anchored_on(problem.kernel(), ir::Op::flex_attention) ||
         (is_anchored_on(problem.kernel(), ir::Op::attention) && !needs_few_queries(problem));
}

}  // namespace

extern constexpr Family kAttention{has_query_lanes, attention_space};

}  // namespace tilestitch::codegen::cpu
