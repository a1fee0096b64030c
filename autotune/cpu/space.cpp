#include <algorithm>
#include <set>

#include "autotune/cpu/model.h"
#include "codegen/transposition.h"
#include "compiler/fusion/interleave.h"

namespace tilestitch::autotune {
namespace {

using codegen::AttentionConfig;
using codegen::LoopConfig;
using codegen::MatmulConfig;

constexpr std::int64_t kFewRows = 16;

struct RegisterTile {
  int rows;
  int vectors;

  bool operator==(const RegisterTile&) const = default;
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
  const std::int64_t size = problem.assumed(total, 256);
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
        for (const int streams : {2, 4}) {
          if (across_rows || !can_interleave_rows(problem.kernel(), streams)) continue;
          space.emplace_back(LoopConfig{across_rows, unroll, chunk, 0, streams});
        }
      }
    }
  }
  if (codegen::find_transposition(problem.kernel()).loads.empty()) return space;
  for (const int strip : {32, 16, 64}) {
    for (const std::int64_t chunk : {4096, 2048})
      space.emplace_back(LoopConfig{true, 1, chunk, strip});
  }
  return space;
}

/// With so few rows a product waits for memory, which delivers several panels at once faster.
std::vector<RegisterTile> tiles_over_panels(const Problem& problem, std::int64_t panel_width) {
  const std::int64_t rows = problem.outer_extent(-2);
  const Sym panels = ceil_div(problem.kernel().outer.back().extent(), panel_width);
  std::vector<RegisterTile> tiles;
  for (const int group : {2, 3, 4, 6}) {
    const int vectors = group * static_cast<int>(panel_width) / problem.lanes();
    if (mod(panels, group) == 0 && rows * vectors <= problem.target.vector_registers * 3 / 4) {
      tiles.push_back({static_cast<int>(rows), vectors});
    }
  }
  return tiles;
}

std::vector<RegisterTile> matmul_tiles(const Problem& problem, const fusion::Anchor& anchor) {
  std::vector<RegisterTile> tiles = register_tiles(problem.target, problem.outer_extent(-2));
  const Sym& rows = problem.kernel().row().extent();
  // Only whole tiles are unrolled, so none is taller than the product.
  for (RegisterTile& it : tiles) {
    if (rows.is_constant() && rows.constant() < it.rows)
      it.rows = static_cast<int>(problem.outer_extent(-2));
  }
  tiles.erase(std::ranges::unique(tiles).begin(), tiles.end());
  if (anchor.op != ir::Op::packed_matmul) return tiles;
  const std::int64_t panel_width = anchor.operands[1].row_stride.constant();
  std::erase_if(tiles, [&](RegisterTile it) {
    return panel_width % (std::int64_t{it.vectors} * problem.lanes()) != 0;
  });
  if (rows.is_constant()) {
    std::ranges::copy(tiles_over_panels(problem, panel_width), std::back_inserter(tiles));
  }
  return tiles;
}

std::vector<std::int64_t> block_depths(const Problem& problem, const fusion::Anchor& anchor) {
  auto steps = even_blocks(floor_div(anchor.depth, anchor.terms), problem, 16,
                           {128, 256, 384, 512, 768, 1024, 1536});
  // A product of few rows waits for memory. A shallow slab of a row-major operand is a few streams.
  if (anchor.op == ir::Op::matmul && anchor.operands[1].column_stride == 1 &&
      problem.outer_extent(-2) <= kFewRows) {
    steps.insert(16);
  }
  std::vector<std::int64_t> depths;
  depths.reserve(steps.size());
  for (const std::int64_t count : steps) depths.push_back(count * anchor.terms);
  return depths;
}

std::vector<Config> matmul_space(const Problem& problem, const fusion::Anchor& anchor) {
  const Sym& rows = problem.kernel().row().extent();
  const std::vector<std::int64_t> depths = block_depths(problem, anchor);
  const bool has_pairs_apart = anchor.terms > 1 && anchor.operands[0].column_stride != 1;
  std::vector<Config> space;
  for (const auto [height, vectors] : matmul_tiles(problem, anchor)) {
    const std::int64_t width = std::int64_t{vectors} * problem.lanes();
    std::set<std::int64_t> columns{width};
    columns.merge(even_blocks(problem.outer_extent(-1), problem, width,
                              {32, 48, 64, 96, 128, 192, 256, 384, 768}));
    for (const auto block_rows : even_blocks(rows, problem, height, {32, 64, 128, 256, 512})) {
      for (const std::int64_t block_columns : columns) {
        for (const auto depth : depths) {
          space.emplace_back(
              MatmulConfig{height, vectors, block_rows, block_columns, depth, has_pairs_apart});
          if (has_pairs_apart || anchor.windows || block_columns < 4 * width) continue;
          space.emplace_back(MatmulConfig{height, vectors, block_rows, block_columns, depth, true});
        }
      }
    }
  }
  return space;
}

std::vector<Config> attention_space(const Problem& problem, const fusion::Anchor& anchor) {
  std::vector<Config> space;
  for (const auto [height, vectors] : register_tiles(problem.target, problem.outer_extent(-1))) {
    for (const auto keys :
         even_blocks(anchor.keys, problem, std::max(problem.lanes(), 4), {48, 64, 128, 256})) {
      space.emplace_back(AttentionConfig{height, vectors, keys});
    }
  }
  const Sym& queries = problem.kernel().row().extent();
  if (!codegen::can_take_few_queries(problem.kernel()) || !provably_at_most(queries, 16))
    return space;
  for (const auto count : even_blocks(queries, problem, 1, {1, 2, 4, 8})) {
    for (const std::int64_t keys : {64, 32, 128, 256}) {
      space.emplace_back(codegen::FewQueriesConfig{static_cast<int>(count), keys});
    }
  }
  return space;
}

}  // namespace

std::vector<Config> cpu_space(const Problem& problem) {
  const auto& anchor = problem.kernel().anchor;
  if (!anchor) return loop_space(problem);
  return anchor->op == ir::Op::attention ? attention_space(problem, *anchor)
                                         : matmul_space(problem, *anchor);
}

}  // namespace tilestitch::autotune
