// The family of attention's backward pass, with a key in each lane.

#include <algorithm>

#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/rule_writer.h"
#include "codegen/cpu/tiles.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cpu {
namespace {

struct BackwardTiling {
  RegisterTile tile;
  std::int64_t block_queries = 1;
};

std::string name_of(const BackwardTiling& it) {
  return fmt::format("tile={}x{},queries={}", it.tile.rows, it.tile.vectors, it.block_queries);
}

Knobs knobs_of(const BackwardTiling& it) {
  return {{"tile", sides(it.tile.rows, it.tile.vectors)}, {"queries", it.block_queries}};
}

/// Operands are widened as they are copied.
const Engine& widest_engine(const Kernel& kernel, const Target& target) {
  const DType dtype = kernel.anchor.value().dtype;
  return *engines_for(target, dtype, dtype).front();
}

void write_backward_scratch(AnchorWriter& writer, std::int64_t queries, std::int64_t width) {
  // Rows that lie a power of two apart would compete for a few sets of the cache.
  constexpr std::int64_t kSkew = 16;
  constexpr std::int64_t kTurn = ir::kKeysOfTurn;
  const fusion::ScoreRule& rule = writer.anchor().rule.value();
  const Sym stride = ceil_div(writer.columns(), writer.lanes()) * writer.lanes() + kSkew;
  const Sym panels = ceil_div(writer.columns(), width) * width;
  const auto one = [&](const Sym& count) { return writer.reserve(writer.anchor().dtype, count); };
  const auto two = [&](const Sym& count) {
    const std::string first = one(count);
    return fmt::format("{{{}, {}}}", first, one(count));
  };
  writer.write_scratch(
      fmt::format("BackwardScratch<{}>", writer.anchor().dtype),
      {".rows = " + two(stride * queries), ".columns = " + two(writer.columns() * kTurn),
       ".tiles = " + two(queries * width), ".sums = " + two(writer.columns() * kTurn),
       ".slopes = " + (rule.slope == Instruction::kNone ? "nullptr" : one(queries * width)),
       ".notes = " + writer.reserve(DType::i32, queries * width),
       ".of_scores = " + one(queries * (kTurn + kSkew)), ".keys = " + one(panels * kTurn),
       ".of_queries = " + one(panels * rule.query.extent()), ".upright = " + one(stride * width),
       ".row_stride = " + index_text(stride), ".turn_stride = " + index_text(kTurn + kSkew)});
}

Source source_of(const Kernel& kernel, const BackwardTiling& tiling, const Target& target) {
  const Engine& engine = widest_engine(kernel, target);
  AnchorWriter writer(kernel, name_of(tiling), {"attention_backward", engine.header},
                      lanes_of(kernel, target));
  const auto& [tile, block_queries] = tiling;
  const fusion::Anchor& anchor = writer.anchor();
  const Sym& queries = anchor.rule.value().query.extent();
  const std::int64_t width = std::int64_t{tile.vectors} * writer.lanes();
  writer.open_parts(anchor.parts, queries * anchor.keys * writer.columns());
  write_backward_scratch(writer, block_queries, width);
  const Sym any = Sym::symbol("any");
  writer.out().line("using Shape = AttentionRegisters<{}, {}>;",
                    tile.type(engine, any, block_queries,
                              anchor.depth == anchor.value_width ? anchor.depth : any),
                    tile.type(engine, any, block_queries, any));
  writer.write_problem(
      fmt::format("AttentionBackward<{}, {}>", anchor.dtype, operand_dtype(kernel, 0)),
      {"query", "key", "value", "cotangent", "lse", "shift"},
      {{"queries", queries},
       {"keys", anchor.keys},
       {"key_width", anchor.depth},
       {"value_width", anchor.value_width},
       {"width", writer.columns()},
       {"parts", anchor.parts}},
      fmt::format(".scale = {}[0]", literal_text(anchor.scale, anchor.dtype)));
  write_score_rule(writer, width);
  return writer.finish_with_epilogue(fmt::format(
      "attention_backward<Shape, {}>(problem, table, rule, {}", ir::kKeysOfTurn, block_queries));
}

double cycles_of(const Problem& problem, const BackwardTiling& tiling) {
  const fusion::Anchor& anchor = problem.anchor();
  const auto extent = [&](const Sym& size) { return std::max(real(problem.typical(size)), 1.0); };
  const double queries = extent(anchor.rule.value().query.extent());
  const double keys = extent(anchor.keys);
  const double columns = real(problem.outer_extent(-1));
  const double width = tiling.tile.vectors * problem.lanes();
  const double slabs = blocks(queries, real(tiling.block_queries));
  const double slab = queries / slabs;
  const auto product = [&](double rows, double depth) {
    return panel_cycles(widest_engine(problem.kernel(), problem.target), tiling.tile, rows, depth);
  };
  double panel = 2 * (product(slab, columns) + product(columns, slab)) +
                 tiling.tile.vectors * slab * info(ir::Op::exp).cost;
  const double resident =
      (2 * slab * (columns + width) + columns * width) * real(bytes_of(anchor.dtype));
  if (resident > real(problem.target.l1_bytes)) panel *= 1 + kExposed / 2;
  const double turns = blocks(keys, ir::kKeysOfTurn);
  const double cycles = slabs * (blocks(keys, width) * panel +
                                 turns * blocks(columns, width) * product(slab, keys / turns));
  const double batch = problem.points(problem.kernel().batch());
  return in_parallel(problem, batch * cycles, batch * real(anchor.parts));
}

std::vector<Config> backward_space(const Problem& problem) {
  const Engine& engine = widest_engine(problem.kernel(), problem.target);
  std::vector<Config> space;
  for (const RegisterTile tile : register_tiles(problem.target, engine, problem.outer_extent(-1))) {
    if (ir::kKeysOfTurn % (std::int64_t{tile.vectors} * problem.lanes()) != 0) continue;
    for (const std::int64_t queries : {48, 32, 64, 128})
      space.emplace_back(BackwardTiling{tile, queries});
  }
  return space;
}

}  // namespace

extern constexpr Family kAttentionBackward{
    [](const Problem& it) { return is_anchored_on(it.kernel(), ir::Op::attention_backward); },
    backward_space};

}  // namespace tilestitch::codegen::cpu
