#pragma once

#include <algorithm>
#include <bit>

#include "codegen/cuda/cost_model.h"
#include "runtime/engine.h"

// What the families that use kernels/cuda/warp_rows.h know of it.
namespace tilestitch::codegen::cuda {

/// The columns of a tile that holds heads of that width.
inline std::int64_t padded_width(const Sym& width) {
  constexpr std::uint64_t kFragment = 16;
  return static_cast<std::int64_t>(
      std::bit_ceil(std::max<std::uint64_t>(width.constant(), kFragment)));
}

/// What a thread needs at least, if its warp holds that many sums for each of its rows.
inline int warp_row_registers(const Kernel& kernel, int rows, std::int64_t sums) {
  constexpr int kForOperands = 48;
  return static_cast<int>(rows * sums / kWarp) +
         kForOperands * (operand_dtype(kernel, 0) == DType::f32 ? 2 : 1);
}

/// The cycles of a multiprocessor for one score, whose products are that deep together.
inline double score_cycles(const Problem& problem, double depth) {
  constexpr double kInstructions = 12;
  constexpr double kSlowerInF32 = 6;  // Three products of TF32, each at half the rate.
  const double rate = engines_for(problem.target, DType::f16, DType::f16).front()->rate /
                      (is_half(operand_dtype(problem.kernel(), 0)) ? 1 : kSlowerInF32);
  return depth / rate + kInstructions / kWarp / kWarpInstructions;
}

}  // namespace tilestitch::codegen::cuda
