#include <algorithm>
#include <set>

#include "base/number.h"
#include "codegen/cpu/matmul_tiling.h"
#include "compiler/fusion/horizontal.h"

namespace tilestitch::codegen::cpu {
namespace {

std::vector<RegisterTile> matmul_tiles(const Problem& problem, const Engine& engine) {
  std::vector<RegisterTile> tiles =
      register_tiles(problem.target, engine, problem.outer_extent(-2));
  if (engine.has_tiles) return tiles;
  const Sym& rows = problem.kernel().row().extent();
  // Only whole tiles are unrolled, so none is taller than the product.
  for (RegisterTile& it : tiles) {
    if (rows.is_constant() && rows.constant() < it.rows)
      it.rows = static_cast<int>(problem.outer_extent(-2));
  }
  tiles.erase(std::ranges::unique(tiles).begin(), tiles.end());
  const std::int64_t panel_width = packed_width_of(problem.anchor());
  if (panel_width == 0) return tiles;
  // Codes are decoded a whole panel at a time.
  const bool is_encoded = problem.anchor().format.is_encoded();
  std::erase_if(tiles, [&](RegisterTile it) {
    const std::int64_t width = std::int64_t{it.vectors} * problem.lanes();
    return is_encoded ? width != panel_width : panel_width % width != 0;
  });
  constexpr std::int64_t kMostRowsToDecodeFor = 3;
  for (RegisterTile& it : tiles)
    it.decodes_nibbles = problem.anchor().format.has_nibbles && !problem.anchor().windows &&
                         provably_at_most(rows, kMostRowsToDecodeFor);
  return tiles;
}

/// In lanes, each of which holds the engine's terms.
std::set<std::int64_t> block_steps(const Problem& problem, const Engine& engine) {
  constexpr std::int64_t kStepMultiple = 16;  // Of any unrolling, and of any vector.
  constexpr std::int64_t kFewRows = 16;
  const fusion::Anchor& anchor = problem.anchor();
  if (anchor.windows && anchor.windows->is_interleaved) {  // A slab takes a part of every run.
    std::set<std::int64_t> steps;
    for (const std::int64_t part :
         even_blocks(anchor.windows->run_length, problem, kStepMultiple, {16, 32, 64, 128}))
      steps.insert(part * anchor.windows->run.extent().constant());
    return steps;
  }
  auto steps = even_blocks(floor_div(anchor.depth, engine.terms), problem,
                           std::max(kStepMultiple, anchor.format.rows() / engine.terms),
                           {128, 256, 384, 512, 768, 1024, 1536});
  // A product of few rows waits for memory. A shallow slab of a row-major operand is a few streams.
  if (anchor.op == ir::Op::matmul && anchor.operands[1].column_stride == 1 &&
      problem.outer_extent(-2) <= kFewRows) {
    steps.insert(kStepMultiple);
  }
  return steps;
}

/// The copy widens the left operand, or splits it, or puts the terms of a lane side by side, or
/// spaces the rows of a tile evenly.
bool must_pack_left(const Problem& problem, const Engine& engine) {
  const fusion::Anchor& anchor = problem.anchor();
  return engine.left != operand_dtype(problem.kernel(), 0) || engine.parts > 1 ||
         (engine.has_tiles && anchor.windows) ||
         (engine.terms > 1 && anchor.operands[0].column_stride != 1);
}

void add_tilings(const Problem& problem, const Engine& engine, int choice, RegisterTile tile,
                 std::vector<Config>& space) {
  constexpr std::int64_t kFewestPanelsToPackFor = 4;
  const fusion::Anchor& anchor = problem.anchor();
  const std::int64_t width = std::int64_t{tile.vectors} * problem.lanes();
  const bool must_pack = must_pack_left(problem, engine);
  const std::set<std::int64_t> steps = block_steps(problem, engine);
  const bool sweeps_batch = has_interleaved_batch(problem);
  std::set<std::int64_t> widths{width};
  widths.merge(even_blocks(problem.outer_extent(-1), problem, width,
                           {32, 48, 64, 96, 128, 192, 256, 384, 768}));
  for (const std::int64_t rows :
       even_blocks(problem.kernel().row().extent(), problem, tile.rows, {32, 64, 128, 256, 512})) {
    for (const std::int64_t columns : widths) {
      const bool may_pack = !anchor.windows && columns >= kFewestPanelsToPackFor * width;
      for (const std::int64_t count : steps) {
        const std::int64_t depth = count * engine.terms;
        const auto add = [&](bool packs) {
          space.emplace_back(MatmulTiling{&engine, tile, rows, columns, depth, packs, choice,
                                          Streaming::off, sweeps_batch});
        };
        if (!must_pack) add(false);
        if (must_pack || may_pack) add(true);
      }
    }
  }
}

bool can_stream(const Problem& problem, const Engine& engine) {
  const fusion::Anchor& anchor = problem.anchor();
  return packed_width_of(anchor) > 0 && rows_together(problem) <= fusion::kMostStreamingRows &&
         !engine.has_tiles && !anchor.windows && anchor.depth != 0 &&
         !must_pack_left(problem, engine) &&
         packed_width_of(anchor) <= engine.panel_columns(problem.target);
}

void add_streams(const Problem& problem, const Engine& engine, int choice, RegisterTile tile,
                 std::vector<Config>& space) {
  constexpr std::int64_t kMostRowsInBlock = 64;
  const fusion::Anchor& anchor = problem.anchor();
  const std::int64_t width = packed_width_of(anchor);
  const Sym& all_rows = problem.kernel().row().extent();
  const std::int64_t rows =
      round_up(std::min(problem.assumed(all_rows, kMostRowsInBlock), kMostRowsInBlock), tile.rows);
  const auto add = [&](int panels, std::int64_t steps, Streaming streaming) {
    RegisterTile wide = tile;
    wide.vectors *= panels;
    space.emplace_back(MatmulTiling{&engine, wide, rows, panels * width, steps * engine.terms,
                                    false, choice, streaming});
  };
  for (const std::int64_t steps : {32, 64, 128}) {
    add(1, steps, Streaming::into_l1);
    add(1, steps, Streaming::into_l2);
  }
  const int most_sums = problem.target.vector_registers * 3 / 4;  // The others hold operands.
  for (const int panels : {1, 2, 3, 4, 6}) {
    const bool fits = all_rows.is_constant() && !anchor.format.is_encoded() &&
                      tile.rows * tile.vectors * panels <= most_sums &&
                      mod(ceil_div(problem.kernel().column().extent(), width), panels) == 0;
    if (panels == 1 || fits)
      add(panels, *block_steps(problem, engine).rbegin(), Streaming::by_hardware);
  }
}

/// Instructions for 16-bit floats are not faster on every CPU that has them, so those for the
/// widened operands compete.
std::vector<const Engine*> engines_of(const Problem& problem) {
  const fusion::Anchor& anchor = problem.anchor();
  const DType left = operand_dtype(problem.kernel(), 0);
  const std::int64_t parts = anchor.format.parts;
  const DType right = anchor.format.has_nibbles ? DType::i8
                      : parts > 1 || anchor.format.code_bits != 0
                          ? left
                          : operand_dtype(problem.kernel(), 1);
  std::vector<const Engine*> engines = engines_for(
      problem.target, left, right, static_cast<int>(parts), anchor.format.has_small_weights);
  if (parts > 1)
    std::ranges::copy(engines_for(problem.target, left, right), std::back_inserter(engines));
  if (is_half(left) && !anchor.windows)
    std::ranges::copy(engines_for(problem.target, math_type(left), right),
                      std::back_inserter(engines));
  if (anchor.op == ir::Op::packed_matmul) {
    std::erase_if(engines, [&](const Engine* it) {
      return it->terms != anchor.format.terms ||
             (it->has_tiles && packed_width_of(anchor) % it->panel_columns(problem.target) != 0);
    });
  }
  return engines;
}

std::vector<Config> matmul_space(const Problem& problem) {
  std::vector<Config> space;
  for (int choice = 0; const Engine* engine : engines_of(problem)) {
    const bool streams = can_stream(problem, *engine);
    for (const RegisterTile tile : matmul_tiles(problem, *engine)) {
      // A tile that is narrower than a panel would skip through memory.
      if (!streams || !problem.inputs_are_cold) add_tilings(problem, *engine, choice, tile, space);
      if (streams &&
          std::int64_t{tile.vectors} * problem.lanes() == packed_width_of(problem.anchor()))
        add_streams(problem, *engine, choice, tile, space);
    }
    ++choice;
  }
  return space;
}

bool is_product(const Problem& problem) {
  return is_anchored_on(problem.kernel(), ir::Op::matmul) ||
         is_anchored_on(problem.kernel(), ir::Op::packed_matmul);
}

}  // namespace

extern constexpr Family kMatmul{is_product, matmul_space};

}  // namespace tilestitch::codegen::cpu
