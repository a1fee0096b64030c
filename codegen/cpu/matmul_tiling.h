#pragma once

#include "codegen/cpu/tiles.h"
#include "codegen/family.h"
#include "runtime/engine.h"

// The family of cache-tiled matrix products, and of convolutions that read their windows in place.
// matmul.cpp emits them, matmul_cost.cpp estimates them, and matmul_space.cpp lists them.
namespace tilestitch::codegen::cpu {

/// How a product of few rows has its packed weights fetched. Each task then reads whole panels from
/// end to end, so a thread's share is one stream.
enum class Streaming : std::uint8_t {
  off,
  by_hardware,  ///< With little arithmetic between the loads, the CPU runs ahead by itself.
  into_l1,      ///< These two prefetch the next slab.
  into_l2,
};

struct MatmulTiling {
  const Engine* engine = nullptr;
  RegisterTile tile;
  std::int64_t block_rows = 1;     ///< One task's block of the result.
  std::int64_t block_columns = 1;  ///< A multiple of the register tile's width.
  std::int64_t block_depth = 1;
  bool packs_left = false;
  /// Its place among the engines that the product has a choice of.
  int choice = 0;
  Streaming streaming = Streaming::off;
  /// Whether a block of rows is computed for the whole batch before the next block.
  bool sweeps_batch = false;
};

std::string name_of(const MatmulTiling& it);
Knobs knobs_of(const MatmulTiling& it);
double cycles_of(const Problem& problem, const MatmulTiling& tiling);
Source source_of(const fusion::Kernel& kernel, const MatmulTiling& tiling, const Target& target);

/// The columns of a panel of frozen weights, or 0 if the kernel packs the right operand itself.
std::int64_t packed_width_of(const fusion::Anchor& product);

/// Of that many elements of the right operand, in memory.
double right_bytes(const fusion::Kernel& kernel, double count);

/// Whether each row of the left operand lies beside that row of the other products in the batch, as
/// the groups of a convolution do.
bool has_interleaved_batch(const Problem& problem);

/// The rows that share a right operand. Routes are taken to be sorted, and evenly spread.
std::int64_t rows_together(const Problem& problem);

}  // namespace tilestitch::codegen::cpu
