// The family for products of few rows, whose right operand is not worth transposing into panels.

#include <algorithm>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cpu {
namespace {

/// Of a register tile, as in kernels/cpu/dots.h.
constexpr int kDotColumns = 4;

struct DotsTiling {
  int rows = 1;   ///< Of a register tile.
  int tiles = 1;  ///< The register tiles above each other in a block.
  std::int64_t block_columns = 32;
};

std::string name_of(const DotsTiling& it) {
  return fmt::format("dots={}x{},block={}x{}", it.rows, kDotColumns, it.rows * it.tiles,
                     it.block_columns);
}

Knobs knobs_of(const DotsTiling& it) {
  return {{"rows", it.rows}, {"block columns", it.block_columns}};
}

Source source_of(const Kernel& kernel, const DotsTiling& tiling, const Target& target) {
  AnchorWriter writer(kernel, name_of(tiling), {"dots"}, lanes_of(kernel, target));
  const Sym& depth = writer.anchor().depth;
  const std::int64_t block_rows = std::int64_t{tiling.rows} * tiling.tiles;
  writer.open_parts(
      ceil_div(writer.rows(), block_rows) * ceil_div(writer.columns(), tiling.block_columns),
      block_rows * tiling.block_columns * depth);
  writer.out().line("auto* memory = {};",
                    writer.reserve(writer.anchor().dtype, block_rows * tiling.block_columns));
  writer.write_problem(
      fmt::format("Product<{}, {}>", operand_dtype(kernel, 0), operand_dtype(kernel, 1)),
      {"a", "b"}, {{"rows", writer.rows()}, {"columns", writer.columns()}, {"depth", depth}});
  const Sym tail = mod(depth, writer.lanes());
  return writer.finish_with_epilogue(fmt::format(
      "dots<{}, {}>(problem, {{.rows = {}, .columns = {}}}", tiling.rows,
      tail.is_constant() ? to_string(tail) : "kAnyTail", block_rows, tiling.block_columns));
}

double cycles_of(const Problem& problem, const DotsTiling& tiling) {
  constexpr double kCyclesToFoldRow = 8;
  constexpr double kLeftBeyondL1 = 1.5;
  const Kernel& kernel = problem.kernel();
  const double m = real(problem.outer_extent(-2));
  const double n = real(problem.outer_extent(-1));
  const double k = real(problem.typical(problem.anchor().depth));
  const double step = std::max(tiling.rows * kDotColumns / kPorts, kLatency);
  const double tile = blocks(k, problem.lanes()) * step + tiling.rows * kCyclesToFoldRow;
  double cycles = blocks(m, tiling.rows) * blocks(n, kDotColumns) * (tile + kCyclesPerTile / 2);
  if (m * k * real(bytes_of(operand_dtype(kernel, 0))) > real(problem.target.l1_bytes))
    cycles *= kLeftBeyondL1;
  const double fetching = n * k * real(bytes_of(operand_dtype(kernel, 1))) /
                          (problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle);
  cycles = std::max(cycles, fetching / (1 - kOneStreamLoss / kDotColumns)) + kExposed * fetching;
  cycles += m * n / problem.lanes() * vector_cycles(problem, kernel.stages[0], kernel.column());
  const double batch = problem.points(kernel.outer) / (m * n);
  return in_parallel(problem, batch * cycles, batch * blocks(n, real(tiling.block_columns)));
}

bool has_few_contiguous_rows(const Problem& problem) {
  constexpr std::int64_t kMostRows = 12;
  constexpr std::int64_t kShallowest = 128;
  if (!is_anchored_on(problem.kernel(), ir::Op::matmul)) return false;
  const fusion::Anchor& it = problem.anchor();
  return !it.windows && !it.gathered && !it.is_routed() &&
         is_float(operand_dtype(problem.kernel(), 1)) && it.operands[0].column_stride == 1 &&
         it.operands[1].row_stride == 1 && problem.lanes() >= kDotColumns &&
         problem.typical(it.depth) >= kShallowest &&
         provably_at_most(problem.kernel().row().extent(), kMostRows);
}

std::vector<Config> dots_space(const Problem& problem) {
  // Besides the sums, registers hold a vector of each column and one of a row.
  const int tallest = (problem.target.vector_registers - kDotColumns - 1) / kDotColumns;
  const std::int64_t rows = problem.outer_extent(-2);
  const auto tiles = static_cast<int>(ceil_div(rows, tallest));
  std::vector<Config> space;
  for (const std::int64_t columns : {32, 16, 64, 128})
    space.emplace_back(DotsTiling{static_cast<int>(ceil_div(rows, tiles)), tiles, columns});
  return space;
}

}  // namespace

extern constexpr Family kDots{has_few_contiguous_rows, dots_space};

}  // namespace tilestitch::codegen::cpu
