#include <algorithm>
#include <numeric>

#include "base/number.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/matmul_tiling.h"
#include "runtime/memory.h"

namespace tilestitch::codegen::cpu {
namespace {

/// The factor by which reading the left operand where it lies slows a register tile.
double left_penalty(const Problem& problem, const MatmulTiling& tiling) {
  // Addresses that are a multiple of this apart compete for the ways of one set of the first cache.
  constexpr std::int64_t kSetPeriod = 4096;
  constexpr double kWays = 8;
  constexpr double kCrowdedSet = 1.01;
  constexpr double kThrashedSet = 3;
  // Each row of windows keeps its address in a register, or else reloads it.
  constexpr int kAddressRegisters = 8;
  constexpr double kReloadedAddresses = 1.1;
  // Steps along the depth that are further apart than this get no help from the prefetcher.
  constexpr std::int64_t kLongestFollowedStride = 256;
  constexpr double kUnfollowed = 1.2;
  constexpr double kUnfollowedInFewSets = 1.6;
  constexpr double kSlabBeyondL1 = 1.1;

  const fusion::Anchor& anchor = problem.anchor();
  if (anchor.windows) return tiling.tile.rows > kAddressRegisters ? kReloadedAddresses : 1;
  const std::int64_t element = bytes_of(operand_dtype(problem.kernel(), 0));
  const std::int64_t down = problem.typical(anchor.operands[0].row_stride) * element;
  const std::int64_t along = problem.typical(anchor.operands[0].column_stride) * element;
  if (along > kLongestFollowedStride)
    return along % (kSetPeriod / 4) == 0 ? kUnfollowedInFewSets : kUnfollowed;
  // Each step then takes a line of its own, which the next tiles need again.
  const double slab =
      real(tiling.block_depth * (along + tiling.tile.vectors * problem.lanes() * element));
  if (along >= kAlignment && slab > 1.5 * real(problem.target.l1_bytes)) return kSlabBeyondL1;
  const double rivals = tiling.tile.rows * real(std::gcd(down, kSetPeriod)) / kSetPeriod;
  if (down == 0 || rivals < kWays / 2) return 1;
  return rivals < kWays ? kCrowdedSet : kThrashedSet;
}

/// The runs of windows that a register tile steps between, in one slab.
double pieces_of(const fusion::Anchor& product, const MatmulTiling& tiling) {
  if (!product.windows || tiling.packs_left) return 0;
  const double runs = real(product.windows->run.extent().constant());
  if (product.windows->is_interleaved) return runs;
  return std::min(real(tiling.block_depth) / real(product.windows->run_length.constant()), runs);
}

/// AMD's cores keep many lines on their way to L1, so one stream is enough for them. Others do
/// better with several, or with prefetches into L2.
double share_of_stream(const Problem& problem, const MatmulTiling& tiling) {
  constexpr std::int64_t kMostRowsToRunAhead = 3;
  constexpr double kBest = 0.85;
  constexpr double kGood = 0.8;
  const bool is_amd = problem.target.has("+sse4a");
  if (tiling.streaming == Streaming::into_l2) return kGood;
  if (tiling.streaming == Streaming::into_l1) return is_amd ? kBest : 1 - kOneStreamLoss;
  if (problem.anchor().format.is_encoded() || rows_together(problem) > kMostRowsToRunAhead)
    return 1 - kOneStreamLoss;
  const double streams = real(tiling.block_columns) / real(packed_width_of(problem.anchor()));
  return is_amd ? 1 : 1 - kOneStreamLoss / streams;
}

/// Memory is fastest for a few long streams.
double share_of_bandwidth(const Problem& problem, const MatmulTiling& tiling) {
  constexpr std::int64_t kMostStreams = 32;
  constexpr double kColumnsToStart = 32;  // A stream is this far along before it is prefetched.
  const double width = tiling.tile.vectors * problem.lanes();
  if (tiling.streaming != Streaming::off) return share_of_stream(problem, tiling);
  if (packed_width_of(problem.anchor()) > 0) return 1 - kOneStreamLoss;
  const auto& right = problem.anchor().operands[1];
  const double run = tiling.block_depth <= kMostStreams ? real(tiling.block_columns) : width;
  const bool is_cut = right.column_stride == 1 && run < real(problem.typical(right.row_stride));
  return (1 - kOneStreamLoss) * (is_cut ? run / (run + kColumnsToStart) : 1);
}

}  // namespace

double cycles_of(const Problem& problem, const MatmulTiling& tiling) {
  constexpr double kUsableL1 = 0.75;
  constexpr double kUsableL2 = 0.75;
  constexpr double kCyclesPerPiece = 20;
  constexpr double kPanelsInL2 = 3;  // The last, this one and the prefetched one.
  const fusion::Kernel& kernel = problem.kernel();
  const fusion::Anchor& anchor = problem.anchor();
  const int vectors = tiling.tile.vectors;
  const int terms = tiling.engine->terms;
  const double element = real(bytes_of(anchor.dtype));
  const double m = real(rows_together(problem));
  const double n = real(problem.outer_extent(-1));
  const double k = std::max(real(problem.typical(anchor.depth)) / terms, 1.0);  // In lanes.
  const double width = vectors * problem.lanes();
  const double row_blocks = blocks(m, real(tiling.block_rows));
  const double column_blocks = blocks(n, real(tiling.block_columns));
  const double slabs = blocks(k * terms, real(tiling.block_depth));
  const double rows = std::min(m, real(tiling.block_rows));
  const double depth = k / slabs;
  const double panels = blocks(n, width);
  const double batch = problem.points(kernel.outer) / (m * n);

  // The arithmetic. A last panel that is partly empty saves half of what it could.
  const double filled = (blocks(n, problem.lanes()) / vectors + panels) / 2;
  const auto panel = [&](double height) {
    return panel_cycles(*tiling.engine, tiling.tile, height, depth) +
           blocks(height, tiling.tile.rows) * pieces_of(anchor, tiling) * kCyclesPerPiece;
  };
  double cycles =
      filled * slabs * ((row_blocks - 1) * panel(rows) + panel(m - (row_blocks - 1) * rows));

  // With one vector in a row, every multiply-add needs a broadcast of its own.
  constexpr double kUnsharedBroadcasts = 1.3;
  if (vectors == 1 && terms == 1 && m > tiling.tile.rows) cycles *= kUnsharedBroadcasts;

  // Packing. Nothing prefetches the left operand, so its vectors take twice as long.
  if (tiling.packs_left) {
    cycles += column_blocks * m * k / problem.lanes() * 2 * kCyclesPerPackedVector;
  } else {
    cycles *= left_penalty(problem, tiling);
  }
  // A panel that the kernel writes itself takes twice as long if it does not stay in L1.
  const bool stays_in_l1 = depth * width * terms * real(bytes_of(tiling.engine->right)) <=
                           kUsableL1 * real(problem.target.l1_bytes);
  const double writing = row_blocks * panels * k * vectors * kCyclesPerPackedVector;
  if (anchor.op == ir::Op::matmul) cycles += writing * (stays_in_l1 ? 1 : 2);
  if (tiling.tile.decodes_nibbles) {
    cycles += writing / 4;
  } else if (anchor.format.is_encoded()) {
    cycles += writing / (stays_in_l1 ? 2 : 1);
  }

  // Each block of rows fetches the whole right operand, beside the arithmetic.
  const double rate = problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle;
  const double fetching = right_bytes(kernel, row_blocks * n * k * terms) / rate;
  cycles = std::max(cycles, fetching / share_of_bandwidth(problem, tiling)) + kExposed * fetching;

  // The left operand is read again for each panel, from L2 if it has stayed there. The arithmetic
  // hides half of each trip to L3.
  const double l2 = kUsableL2 * real(problem.target.l2_bytes) / element;
  const double beside =
      kPanelsInL2 * width * depth + (slabs > 1 ? rows * real(tiling.block_columns) : 0);
  const double trips = rows * k + beside < l2       ? std::max(problem.threads / row_blocks, 1.0)
                       : rows * depth + beside < l2 ? column_blocks
                                                    : panels;
  cycles += m * k * element * (trips / kL3BytesPerCycle / 2 + kExposed * panels / kL2BytesPerCycle);

  // The hardware fetches whole rows, of which the rest of the batch can profit while they are in
  // L2.
  const double row_elements =
      real(problem.typical(kernel.buffers[anchor.operands[0].buffer].elements)) / m;
  if (tiling.sweeps_batch && rows * row_elements > l2 / 2)
    cycles += m * std::min(k, row_elements / batch) * element / kMemoryBytesPerCycle;

  cycles += m * n / problem.lanes() * vector_cycles(problem, kernel.stages[0], kernel.column());
  return in_parallel(problem, batch * cycles, batch * row_blocks * column_blocks);
}

}  // namespace tilestitch::codegen::cpu
