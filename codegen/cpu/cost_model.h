#pragma once

#include <cmath>

#include "codegen/problem.h"

// What the families' costs share. The model is of a generic core, and counts in cycles.
namespace tilestitch::codegen::cpu {

/// The vector operations that start in a cycle, and also the loads.
constexpr double kPorts = 2;
/// Of a multiply-add.
constexpr double kLatency = 4;
constexpr double kL2BytesPerCycle = 32;
constexpr double kL3BytesPerCycle = 16;
constexpr double kMemoryBytesPerCycle = 6;
/// The share of a prefetched transfer that the arithmetic does not hide.
constexpr double kExposed = 0.15;
/// The share of the memory's bandwidth that a single stream fails to get.
constexpr double kOneStreamLoss = 0.35;
/// To start and finish a register tile.
constexpr double kCyclesPerTile = 40;
constexpr double kCyclesPerPackedVector = 4;

inline double blocks(double total, double block) { return std::ceil(total / block); }

/// The time of a launch whose tasks take `cycles` in all.
double in_parallel(const Problem& problem, double cycles, double tasks);

/// One vector's worth of a stage, with the vectors running along `loop`. The loads that are
/// `transposed` come from tiles.
double vector_cycles(const Problem& problem, const fusion::Stage& stage, const Sym& loop,
                     const std::vector<int>& transposed = {});
/// The part of that which is no load or store.
double arithmetic_cycles(const Problem& problem, const fusion::Stage& stage);
/// One vector's worth of what a stage computes before its loops, which those leave out.
double hoisted_cycles(const Problem& problem, const fusion::Stage& stage);

}  // namespace tilestitch::codegen::cpu
