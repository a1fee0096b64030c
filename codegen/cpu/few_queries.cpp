// The family of attention with too few queries to fill a vector, as in decoding.

#include "codegen/cpu/few_queries.h"

#include <algorithm>
#include <bit>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/tiles.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cpu {
namespace {

struct FewQueriesTiling {
  int queries = 1;  ///< Of one task, which share each block of keys and values.
  std::int64_t block_keys = 1;
};

std::string name_of(const FewQueriesTiling& it) {
  return fmt::format("queries={},keys={}", it.queries, it.block_keys);
}

Knobs knobs_of(const FewQueriesTiling& it) {
  return {{"queries", it.queries}, {"keys", it.block_keys}};
}

Source source_of(const Kernel& kernel, const FewQueriesTiling& tiling, const Target& target) {
  // The vectors of a value's row that are summed at once.
  constexpr std::int64_t kMostVectors = 8;
  constexpr std::int64_t kVectorsForAnyWidth = 4;
  // A multiply-add that waits for memory takes about four times as long.
  constexpr std::int64_t kWorkPerClaim = AnchorWriter::kWorkPerClaim / 4;

  AnchorWriter writer(kernel, name_of(tiling), {"few_queries"}, lanes_of(kernel, target));
  const auto& [queries, block_keys] = tiling;
  const fusion::Anchor& attention = writer.anchor();
  const int lanes = writer.lanes();
  const Sym value_width = value_width_of(kernel);
  const Sym needed = ceil_div(value_width, lanes);
  // Half of the registers hold sums.
  const auto room = std::bit_floor(std::max(target.vector_registers / 2U / queries, 1U));
  const std::int64_t vectors =
      std::clamp<std::int64_t>(needed.is_constant() ? needed.constant() : kVectorsForAnyWidth, 1,
                               std::min<std::int64_t>(room, kMostVectors));
  const bool has_tail = mod(attention.depth, lanes) != 0 || mod(value_width, vectors * lanes) != 0;
  writer.open_parts(
      ceil_div(writer.rows(), queries),
      attention.keys * (attention.depth + writer.columns()) * min(writer.rows(), queries),
      kWorkPerClaim);
  const Sym query_stride = ceil_div(attention.depth, lanes) * lanes;
  // One more vector has room for the log-sum-exp.
  const Sym output_stride = (ceil_div(value_width, vectors * lanes) * vectors + 1) * lanes;
  writer.write_scratch(fmt::format("FewQueriesScratch<{}>", attention.dtype),
                       {".scores = " + writer.reserve(attention.dtype, queries * block_keys),
                        ".queries = " + writer.reserve(attention.dtype, queries * query_stride),
                        ".query_stride = " + index_text(query_stride),
                        ".output = " + writer.reserve(attention.dtype, queries * output_stride),
                        ".output_stride = " + index_text(output_stride)});
  writer.write_attention_problem();
  return writer.finish_with_epilogue(
      fmt::format("few_queries<{}, {}, {}, Softmax>(problem, pieces, {}", queries, vectors,
                  has_tail, block_keys));
}

double cycles_of(const Problem& problem, const FewQueriesTiling& tiling) {
  const fusion::Anchor& anchor = problem.anchor();
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double width = value_width + real(problem.typical(anchor.depth));
  const double keys = std::max(real(problem.typical(anchor.keys)), 1.0);
  const double bytes = width * real(bytes_of(operand_dtype(problem.kernel(), 1)));
  const bool fits_l1 = real(tiling.block_keys) * bytes <= real(problem.target.l1_bytes);
  const double fetching = fits_l1 ? 1 : 2;
  const double per_key = (width + info(ir::Op::exp).cost) / problem.lanes() / kPorts + fetching;
  const double parts = blocks(queries, tiling.queries);
  // A block of keys has two tiles: its scores, and its values.
  const double cycles =
      queries * (keys * per_key + blocks(keys, real(tiling.block_keys)) * 2 * kCyclesPerTile) +
      parts * keys * bytes /
          (problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle / kExposed);
  const double batch = problem.points(problem.kernel().outer) / (queries * value_width);
  return in_parallel(problem, batch * cycles, batch * parts);
}

bool has_few_queries(const Problem& problem) {
  const auto is_contiguous = [](const fusion::Anchor::Matrix& it) { return it.column_stride == 1; };
  return is_anchored_on(problem.kernel(), ir::Op::attention) && !problem.anchor().causal &&
         !is_half(operand_dtype(problem.kernel(), 0)) &&
         (is_half(operand_dtype(problem.kernel(), 1)) ||
          (std::ranges::all_of(problem.anchor().operands, is_contiguous) &&
           provably_at_most(problem.kernel().row().extent(), ir::kMostFewQueries)));
}

std::vector<Config> few_queries_space(const Problem& problem) {
  std::vector<Config> space;
  for (const auto count : even_blocks(problem.kernel().row().extent(), problem, 1, {1, 2, 4, 8})) {
    for (const std::int64_t keys : {64, 32, 128, 256})
      space.emplace_back(FewQueriesTiling{static_cast<int>(count), keys});
  }
  return space;
}

}  // namespace

bool needs_few_queries(const Problem& problem) {
  constexpr std::int64_t kFewestKeysToSkip = 256;
  return has_few_queries(problem) &&
         (is_half(operand_dtype(problem.kernel(), 1)) ||
          (problem.anchor().has_mask() &&
           problem.typical(problem.anchor().keys) >= kFewestKeysToSkip));
}

extern constexpr Family kFewQueries{has_few_queries, few_queries_space};

}  // namespace tilestitch::codegen::cpu
