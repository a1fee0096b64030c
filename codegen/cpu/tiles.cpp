#include "codegen/cpu/tiles.h"

#include <algorithm>

#include "base/number.h"
#include "base/text.h"
#include "codegen/cpu/cost_model.h"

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
  if (decodes_nibbles) return static_cast<int>(ir::nibbles::kGroup) / engine.terms;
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

std::vector<RegisterTile> register_tiles(const Target& target, const Engine& engine,
                                         std::int64_t rows) {
  if (engine.has_tiles) return {{kTilesAcross * kTileSide, kTilesAcross}};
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

double panel_cycles(const Engine& engine, RegisterTile tile, double rows, double depth) {
  const double issued = engine.rate / engine.terms;
  const double left_over = std::fmod(rows, tile.rows);
  if (engine.has_tiles) {                   // They take as long for one row as for all of theirs.
    constexpr double kCyclesForSums = 120;  // To wait for the last product, and store them.
    constexpr double kCyclesToResize = 150;
    return blocks(rows, kTileSide) * kTileSide * tile.vectors * depth / issued +
           blocks(rows, tile.rows) * kCyclesForSums +
           (rows > tile.rows && left_over > 0 ? 2 * kCyclesToResize : 0);
  }
  constexpr double kHiddenLoad = 0.05;  // Loads are not quite free, which favours square tiles.
  const auto cycles = [&](double height) {
    const double loads = height + tile.vectors;
    const double step = std::max({height * tile.vectors / issued, loads / kPorts, kLatency});
    return depth * (step + kHiddenLoad * loads) + kCyclesPerTile + height * tile.vectors;
  };
  return std::floor(rows / tile.rows) * cycles(tile.rows) + (left_over > 0 ? cycles(left_over) : 0);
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
