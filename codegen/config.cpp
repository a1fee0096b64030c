#include "codegen/config.h"

#include "base/text.h"

namespace tilestitch::codegen {

std::string to_string(const Config& config) {
  if (const auto* c = std::get_if<LoopConfig>(&config)) {
    return fmt::format("{},unroll={},chunk={}{}{}", c->across_rows ? "across" : "along", c->unroll,
                       c->chunk, c->strip > 0 ? fmt::format(",transposed={}", c->strip) : "",
                       c->streams > 1 ? fmt::format(",streams={}", c->streams) : "");
  }
  if (const auto* c = std::get_if<FewQueriesConfig>(&config)) {
    return fmt::format("queries={},keys={}", c->queries, c->block_keys);
  }
  if (const auto* c = std::get_if<MatmulConfig>(&config)) {
    return fmt::format("tile={}x{},block={}x{}x{}{}", c->tile_rows, c->tile_vectors, c->block_rows,
                       c->block_columns, c->block_depth, c->packs_left ? ",packed" : "");
  }
  const auto& c = std::get<AttentionConfig>(config);
  return fmt::format("tile={}x{},keys={}", c.tile_rows, c.tile_vectors, c.block_keys);
}

}  // namespace tilestitch::codegen
