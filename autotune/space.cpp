#include "autotune/space.h"

#include <algorithm>
#include <set>

namespace tilestitch::autotune {
namespace {

using codegen::AttentionConfig;
using codegen::LoopConfig;
using codegen::MatmulConfig;

struct RegisterTile {
  int rows;
  int vectors;
};

/// The tallest tile of each width that fits the registers, and those that divide `rows` evenly.
std::vector<RegisterTile> register_tiles(const Target& target, std::int64_t rows) {
  constexpr int kMostRows = 12;  // Each row takes an address register too.
  std::vector<RegisterTile> tiles;
  for (int vectors = 1; vectors <= std::min(target.panel_vectors() + 1, 4); ++vectors) {
    // Besides the sums, there is a row of the right operand, and one element of the left.
    const int tallest = std::min((target.vector_registers - vectors - 1) / vectors, kMostRows);
    for (int height = tallest; 3 * height >= 2 * tallest; --height) {
      if (height == tallest || rows % height == 0) tiles.push_back({height, vectors});
    }
  }
  return tiles;
}

/// Block sizes that cut `total` into equal parts no larger than each of the `limits`.
std::set<std::int64_t> even_blocks(const Sym& total, const Problem& problem, std::int64_t multiple,
                                   std::initializer_list<std::int64_t> limits) {
  // A symbolic size may grow, so it is not held to a small example.
  constexpr std::int64_t kSmallestAssumed = 256;
  const std::int64_t size =
      std::max(problem.typical(total), total.is_constant() ? 1 : kSmallestAssumed);
  std::set<std::int64_t> blocks;
  for (const std::int64_t limit : limits) {
    blocks.insert(round_up(ceil_div(size, ceil_div(size, limit)), multiple));
  }
  return blocks;
}

std::vector<Config> loop_space(const Problem& problem) {
  std::vector<Config> space;
  for (const bool across_rows : {true, false}) {
    const auto can_run = across_rows ? codegen::can_run_across_rows : codegen::can_run_along_rows;
    if (!can_run(problem.kernel())) continue;
    for (const int unroll : {1, 2, 4}) {
      for (const std::int64_t chunk : {8192, 2048, 32768}) {
        space.emplace_back(LoopConfig{across_rows, unroll, chunk});
      }
    }
  }
  return space;
}

std::vector<Config> matmul_space(const Problem& problem, const fusion::Anchor& anchor) {
  const Sym& rows = problem.kernel().outer.end()[-2].extent();
  std::vector<Config> space;
  for (const auto [height, vectors] : register_tiles(problem.target, problem.outer_extent(-2))) {
    const std::int64_t width = std::int64_t{vectors} * problem.lanes();
    if (anchor.op == ir::Op::packed_matmul &&
        anchor.operands[1].row_stride.constant() % width != 0) {
      continue;
    }
    for (const auto block_rows : even_blocks(rows, problem, height, {32, 64, 128, 256, 512})) {
      for (const std::int64_t panels : {1, 2, 3, 4, 6, 8, 12}) {
        if ((panels - 1) * width >= problem.outer_extent(-1)) break;
        for (const auto depth : even_blocks(anchor.depth, problem, problem.lanes(),
                                            {128, 256, 384, 512, 768, 1024, 1536})) {
          space.emplace_back(MatmulConfig{height, vectors, block_rows, panels * width, depth});
        }
      }
    }
  }
  return space;
}

std::vector<Config> attention_space(const Problem& problem, const fusion::Anchor& anchor) {
  std::vector<Config> space;
  for (const auto [height, vectors] : register_tiles(problem.target, problem.outer_extent(-1))) {
    for (const auto keys : even_blocks(anchor.keys, problem, problem.lanes(), {48, 64, 128, 256})) {
      space.emplace_back(AttentionConfig{height, vectors, keys});
    }
  }
  return space;
}

}  // namespace

std::vector<Config> config_space(const Problem& problem) {
  const auto& anchor = problem.kernel().anchor;
  if (!anchor) return loop_space(problem);
  return anchor->op == ir::Op::attention ? attention_space(problem, *anchor)
                                         : matmul_space(problem, *anchor);
}

std::vector<std::int64_t> knobs_of(const Config& config) {
  constexpr int kTileCode = 16;  // A register tile is one knob: its sides only change together.
  if (const auto* c = std::get_if<LoopConfig>(&config)) {
    return {c->across_rows ? 1 : 0, c->unroll, c->chunk};
  }
  if (const auto* c = std::get_if<MatmulConfig>(&config)) {
    return {c->tile_rows * kTileCode + c->tile_vectors, c->block_rows, c->block_columns,
            c->block_depth};
  }
  const auto& c = std::get<AttentionConfig>(config);
  return {c.tile_rows * kTileCode + c.tile_vectors, c.block_keys};
}

}  // namespace tilestitch::autotune
