#include "codegen/cpu/tiles.h"

#include <algorithm>

#include "base/number.h"
#include "base/text.h"

namespace tilestitch::codegen::cpu {
namespace {

/// A bit for each height of register tile that `total` rows, taken `block` at a time, can leave
/// over. If that is not known, the powers of two add up to any.
int remainders(const Sym& total, std::int64_t block, int tile_rows) {
  if (!total.is_constant()) {
    int heights = 0;
    for (int height = 1; height < tile_rows; height *= 2) heights |= 1 << height;
    return heights;
  }
  const std::int64_t of_full_block = total.constant() >= block ? block % tile_rows : 0;
  return (1 << of_full_block | 1 << total.constant() % block % tile_rows) & ~1;
}

}  // namespace

int RegisterTile::unroll(const Engine& engine) const {
  if (engine.has_tiles) return kTileSide;
  // With this many multiply-adds in a step, two steps hide the loop's own instructions.
  constexpr int kLargeStep = 17;
  return rows * vectors >= kLargeStep ? 2 : 4;
}

std::string RegisterTile::type(const Engine& engine, const Sym& total, std::int64_t block,
                               const Sym& depth) const {
  // A block's depth is a multiple of any unrolling, so only the whole depth can leave some over.
  const int step = unroll(engine) * engine.terms;
  return fmt::format("Registers<{}, {}, {}, {:#b}, {}, {}>", engine.name, rows, vectors,
                     engine.has_tiles ? 0 : remainders(total, block, rows), step,
                     mod(depth, step) != 0);
}

std::vector<RegisterTile> register_tiles(const Target& target, std::int64_t rows) {
  constexpr int kMostRows = 12;  // Each row takes an address register too.
  constexpr int kMostVectors = 4;
  std::vector<RegisterTile> tiles;
  for (int vectors = 1; vectors <= std::min(target.panel_vectors() + 1, kMostVectors); ++vectors) {
    // Besides the sums, there is a row of the right operand, and one element of the left.
    const int tallest = std::min((target.vector_registers - vectors - 1) / vectors, kMostRows);
    // Below two thirds of that, too many registers would be idle.
    for (int height = tallest; 3 * height >= 2 * tallest; --height) {
      if (height == tallest || rows % height == 0) tiles.push_back({height, vectors});
    }
  }
  return tiles;
}

std::set<std::int64_t> even_blocks(const Sym& total, const Problem& problem, std::int64_t multiple,
                                   std::initializer_list<std::int64_t> limits) {
  constexpr std::int64_t kLeastSymbolicSize = 256;
  const std::int64_t size = problem.assumed(total, kLeastSymbolicSize);
  std::set<std::int64_t> blocks;
  for (const std::int64_t limit : limits) {
    blocks.insert(round_up(ceil_div(size, ceil_div(size, limit)), multiple));
  }
  return blocks;
}

}  // namespace tilestitch::codegen::cpu
