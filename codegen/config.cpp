#include "codegen/config.h"

#include "base/text.h"

namespace tilestitch::codegen {
namespace {

/// Nothing if it has its plain value.
std::string setting(std::string_view name, int value, int plain) {
  return value == plain ? "" : fmt::format(",{}={}", name, value);
}

std::string text_of(const LoopConfig& c) {
  return fmt::format("{},unroll={},chunk={}{}{}", c.across_rows ? "across" : "along", c.unroll,
                     c.chunk, setting("transposed", c.strip, 0), setting("streams", c.streams, 1));
}

std::string text_of(const FewQueriesConfig& c) {
  return fmt::format("queries={},keys={}", c.queries, c.block_keys);
}

std::string text_of(const MatmulConfig& c) {
  return fmt::format("tile={}x{},block={}x{}x{}{}", c.tile_rows, c.tile_vectors, c.block_rows,
                     c.block_columns, c.block_depth, c.packs_left ? ",packed" : "");
}

std::string text_of(const AttentionConfig& c) {
  return fmt::format("tile={}x{},keys={}", c.tile_rows, c.tile_vectors, c.block_keys);
}

std::string text_of(const GpuLoopConfig& c) {
  return fmt::format("threads={},vector={}{}{}{}{}", c.threads, c.vector,
                     setting("lanes", c.lanes, 1), c.across_rows ? ",across" : "",
                     setting("transposed", c.tile, 0), c.in_order ? ",in-order" : "");
}

std::string text_of(const GpuMatmulConfig& c) {
  if (c.by_library) return "cublaslt";
  return fmt::format("block={}x{}x{},worker={}x{},stages={},vector={}{}", c.block_rows,
                     c.block_columns, c.block_depth, c.worker_rows, c.worker_columns, c.stages,
                     c.vector, setting("splits", c.splits, 1));
}

std::string text_of(const GpuAttentionConfig& c) {
  if (c.warp_rows == 0) return fmt::format("warps={}", c.warps);
  return fmt::format("warps={},queries={},keys={},vector={}{}", c.warps, c.warp_rows, c.block_keys,
                     c.vector, setting("splits", c.splits, 1));
}

}  // namespace

bool uses_library(const Config& config) {
  const auto* product = std::get_if<GpuMatmulConfig>(&config);
  return product != nullptr && product->by_library;
}

std::string to_string(const Config& config) {
  return std::visit([](const auto& it) { return text_of(it); }, config);
}

}  // namespace tilestitch::codegen
