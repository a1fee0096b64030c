#pragma once

#include <algorithm>
#include <cmath>

#include "codegen/cuda/row_writer.h"
#include "codegen/problem.h"

// What the families' costs share. The model is of a generic multiprocessor, with the published
// rates of an A100's, and counts in cycles. A pass takes as long as the slowest of what it needs:
// memory, the multiprocessors' units, or one thread's waits.
namespace tilestitch::codegen::cuda {

constexpr double kMemoryLatency = 500;
/// From one instruction to the next that needs its result.
constexpr double kInstructionLatency = 4;
/// These two are for each cycle of one multiprocessor.
constexpr double kSharedBytes = 128;
constexpr double kWarpInstructions = 2;
/// Of a thread's 255, some hold addresses and counters.
constexpr int kMostRegisters = 224;

/// What `scripts/gpu-check fit` adjusts to timings.
struct Rates {
  /// These three are cycles, and the last is for a thread's copy into shared memory.
  double launch = 3000;
  double barrier = 40;
  double copy = 20;
  /// These two are for each cycle of one multiprocessor.
  double memory_bytes = 12;
  double l2_bytes = 40;
  /// Of two things that run side by side, this much of the shorter is not hidden.
  double exposed = 0.2;
  /// Factors for what the families count: a main loop's arithmetic, and a block's work and waits.
  double arithmetic = 1;
  double work = 1;
  double waits = 1;
};

/// Only the fit changes them.
Rates& rates();

inline double parts(double total, double part) { return std::ceil(std::max(total, 1.0) / part); }

/// Two things that run side by side, and do not quite hide each other.
double overlapped(double a, double b);

/// A kernel that computes for that long, and also moves all of its buffers.
double with_traffic(const Problem& problem, double cycles);

struct Pass {
  double blocks = 1;
  double threads = 0;
  double work = 0;   ///< The cycles of a multiprocessor that one block takes up.
  double waits = 0;  ///< The cycles that one block lasts, even alone.
  /// The most blocks on one multiprocessor, whatever their threads.
  double resident = 32;
};

double pass_cycles(const Problem& problem, const Pass& pass);

/// How a warp's threads lie over a stage: `along` neighbours walk `loop`, and the others `other`.
struct WarpLayout {
  Sym loop;
  double along = kWarp;
  Sym other{};
  int vector = 1;
};

/// Of one step of a warp. The loads that are `transposed` pass through shared memory.
double step_cycles(const Problem& problem, const fusion::Stage& stage, const WarpLayout& layout,
                   const std::vector<int>& transposed = {});

/// Of a pass that write_rows() makes of these stages.
double row_cycles(const Problem& problem, const std::vector<fusion::Stage>& stages,
                  const RowTiling& tiling);

/// The blocks of an anchor, each of which takes `steps` that keep its units `busy` and fetch
/// `bytes`.
struct MainLoop {
  double tiles = 1;
  int splits = 1;
  int threads = 0;
  int registers = 0;
  std::int64_t shared_bytes = 0;
  double steps = 0;
  double busy = 0;
  double bytes = 0;
  int stages = 2;
  double results = 0;  ///< Of one block.
  int vector = 1;
};

double main_loop_cycles(const Problem& problem, const MainLoop& loop);
/// Of the pass that adds up the slabs of a split depth, if there is one.
double merging_cycles(const Problem& problem, int splits);

/// The numbers of blocks to share the `steps` of a main loop among, beside `blocks` for the
/// results.
std::vector<int> splits_for(const Problem& problem, double blocks, std::int64_t steps);

}  // namespace tilestitch::codegen::cuda
