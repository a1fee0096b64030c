#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace tilestitch::codegen {

// How a kernel is tiled. A config changes the speed, and the order of sums, but nothing else.

/// For a kernel without an anchor.
struct LoopConfig {
  /// Whether the lanes of a vector are different rows, or elements of one row.
  bool across_rows = true;
  /// The registers in one vector.
  int unroll = 1;
  /// The elements that a thread claims at once.
  std::int64_t chunk = 8192;
  /// If not 0, the inputs that lie across the vectors are transposed, this many rows at a time.
  int strip = 0;
  /// The rows, far apart, that run side by side. Memory delivers several streams faster than one.
  int streams = 1;

  bool operator==(const LoopConfig&) const = default;
};

struct MatmulConfig {
  int tile_rows = 1;  ///< The register tile.
  int tile_vectors = 1;
  std::int64_t block_rows = 1;     ///< One task's block of the result.
  std::int64_t block_columns = 1;  ///< A multiple of the register tile's width.
  std::int64_t block_depth = 1;
  bool packs_left = false;

  bool operator==(const MatmulConfig&) const = default;
};

struct AttentionConfig {
  int tile_rows = 1;
  int tile_vectors = 1;  ///< One task takes this many vectors of queries.
  std::int64_t block_keys = 1;

  bool operator==(const AttentionConfig&) const = default;
};

/// For attention with too few queries to fill a vector.
struct FewQueriesConfig {
  int queries = 1;  ///< Of one task, which share each block of keys and values.
  std::int64_t block_keys = 1;

  bool operator==(const FewQueriesConfig&) const = default;
};

/// For a GPU's kernel without an anchor.
struct GpuLoopConfig {
  int threads = 128;  ///< Of a block.
  int vector = 1;     ///< The most neighbouring elements that a thread takes at once.
  int lanes = 1;      ///< The threads that share a row.
  /// Whether neighbouring threads have different rows, or elements of one row.
  bool across_rows = false;
  /// If not 0, the inputs that lie across the threads are transposed, in squares of this side.
  int tile = 0;
  /// Whether one thread applies a row's updates in order, where they may collide.
  bool in_order = false;

  bool operator==(const GpuLoopConfig&) const = default;
};

struct GpuMatmulConfig {
  int block_rows = 0;
  int block_columns = 0;
  int block_depth = 0;
  int worker_rows = 0;  ///< A worker is a warp on tensor cores, and otherwise a thread.
  int worker_columns = 0;
  int stages = 0;  ///< Of the operands, in shared memory.
  int splits = 1;  ///< Of the depth, over blocks.
  int vector = 1;  ///< Of the epilogue.
  /// cuBLASLt does the product, and only `vector` counts.
  bool by_library = false;

  bool operator==(const GpuMatmulConfig&) const = default;
};

struct GpuAttentionConfig {
  int warps = 4;
  int warp_rows = 0;  ///< The queries of a warp on tensor cores, or 0 for one query without them.
  int block_keys = 0;
  int splits = 1;  ///< Of the keys, over blocks.
  int vector = 1;  ///< Of the epilogue.

  bool operator==(const GpuAttentionConfig&) const = default;
};

using Config = std::variant<LoopConfig, MatmulConfig, AttentionConfig, FewQueriesConfig,
                            GpuLoopConfig, GpuMatmulConfig, GpuAttentionConfig>;

bool uses_library(const Config& config);

/// One word, such as "tile=6x4,block=128x64x768".
std::string to_string(const Config& config);

}  // namespace tilestitch::codegen
