// The family of attention by wgmma, for sm_90a.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/cuda/warp_groups.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct GroupAttentionTiling {
  int consumers = 1;  ///< Each has 64 queries.
  int keys = 0;
  bool take_turns = false;  ///< At the tensor cores.

  int queries() const { return consumers * kGroupRows; }
};

constexpr int kGroupAttentionVector = 8;

std::string name_of(const GroupAttentionTiling& it) {
  return fmt::format("wgmma={}x{}{}", it.queries(), it.keys, it.take_turns ? ",turns" : "");
}

Knobs knobs_of(const GroupAttentionTiling& it) {
  return {{"consumers", it.consumers}, {"keys", it.keys}, {"turns", it.take_turns ? 1 : 0}};
}

/// The queries, the keys or the values.
std::optional<MappedOperand> map_heads(const Kernel& kernel, int operand) {
  const fusion::Anchor& attention = kernel.anchor.value();
  return map_operand(kernel, operand, operand == 0 ? kernel.row().extent() : attention.keys,
                     operand == 2 ? value_width_of(kernel) : attention.depth);
}

/// Of a key and of a value, in shared memory.
std::pair<int, int> padded_widths(const Kernel& kernel) {
  const auto padded = [](const Sym& width) {
    return static_cast<int>(round_up(width.constant(), kStripWidth));
  };
  return {padded(kernel.anchor.value().depth), padded(value_width_of(kernel))};
}

GroupBlock block_of(const Kernel& kernel, const GroupAttentionTiling& tiling) {
  constexpr std::int64_t kStages = 2;
  const auto [key_width, value_width] = padded_widths(kernel);
  return {tiling.consumers, 2 * (std::int64_t{tiling.queries()} * key_width +
                                 kStages * tiling.keys * (key_width + value_width))};
}

/// A consumer holds its output, its scores, and the last block's weights in 16 bits.
bool fits_registers(const Kernel& kernel, const GroupAttentionTiling& tiling) {
  const int most = tiling.consumers < 3 ? 232 : 160;  // What share_tiles() gives it.
  const int for_the_rest = kernel.anchor.value().has_mask() ? 72 : 48;
  return padded_widths(kernel).second / 2 + tiling.keys * 3 / 4 + for_the_rest <= most;
}

Source source_of(const Kernel& kernel, const GroupAttentionTiling& tiling, const Target& target) {
  GroupWriter writer(kernel, name_of(tiling), "hopper/attention");
  const fusion::Anchor& attention = writer.anchor();
  // The log-sum-exp is a column by itself.
  const int vector =
      attention.lse ? 1 : fitting_vector(kernel.column().extent(), kGroupAttentionVector);
  writer.add_operand("queries", map_heads(kernel, 0).value(), tiling.queries(), kStripWidth);
  writer.add_operand("keys", map_heads(kernel, 1).value(), tiling.keys, kStripWidth);
  writer.add_operand("values", map_heads(kernel, 2).value(), tiling.keys, kStripWidth);
  // Causal tiles differ in length, so the GPU deals them out as its multiprocessors come free.
  writer.open_tiles(fmt::format("HopperAttention<{}, {}, {}, {}, {}, {}, {}>",
                                operand_dtype(kernel, 0), attention.depth, value_width_of(kernel),
                                tiling.consumers, tiling.take_turns, tiling.keys, vector),
                    block_of(kernel, tiling), ceil_div(kernel.row().extent(), tiling.queries()), 1,
                    attention.causal ? std::nullopt : std::optional(target.multiprocessors));
  writer.write_attention_problem();
  writer.write_epilogue("run(Softmax{}, problem, queries, keys, values, part", vector);
  return writer.finish();
}

double cycles_of(const Problem& problem, const GroupAttentionTiling& tiling) {
  const Kernel& kernel = problem.kernel();
  const fusion::Anchor& attention = problem.anchor();
  const auto [key_width, value_width] = padded_widths(kernel);
  const double width = key_width + value_width;
  const double queries = real(problem.outer_extent(-2));
  const double rows = tiling.queries();
  double keys = real(problem.typical(attention.keys));
  if (attention.causal) keys = std::min(keys, (queries + rows) / 2);

  const double bytes = 2 * width * tiling.keys;
  const double products = group_step_cycles(rows * tiling.keys * width,
                                            tiling.consumers * bytes + 2 * rows * key_width, bytes);
  const double for_each_score = attention.has_mask() ? 12 : 6;
  const double softmax =
      rows * (tiling.keys * for_each_score + value_width) / kWarp / kWarpInstructions;
  // Without turns, consumers tend to want the same units at the same time.
  const double hidden = overlapped(products, softmax);
  const double step = tiling.take_turns ? hidden : (hidden + products + softmax) / 2;
  const Pass pass{.blocks = problem.points(kernel.batch()) * parts(queries, rows),
                  .threads = real(block_of(kernel, tiling).threads()),
                  .work = 2 * kMemoryLatency + parts(keys, tiling.keys) * step +
                          group_epilogue_cycles(problem, rows * value_width, tiling.consumers,
                                                kGroupAttentionVector)};
  return with_traffic(problem, pass_cycles(problem, pass));
}

bool suits_group_attention(const Problem& problem) {
  constexpr std::int64_t kWidest = 256;
  if (!suits_warp_groups(problem, ir::Op::attention)) return false;
  const Kernel& kernel = problem.kernel();
  const fusion::Anchor& attention = problem.anchor();
  const auto fits = [](const Sym& width) {
    return width.is_constant() && width != 0 && width.constant() <= kWidest;
  };
  const auto has_dense_rows = [&](int operand) {
    const auto mapped = map_heads(kernel, operand);
    return mapped && !mapped->is_transposed;
  };
  return !attention.rule && !attention.is_packed() && fits(attention.depth) &&
         fits(value_width_of(kernel)) && std::ranges::all_of(std::array{0, 1, 2}, has_dense_rows);
}

std::vector<Config> group_attention_space(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  std::vector<Config> space;
  for (const int consumers : {2, 3, 1}) {
    for (const int keys : {128, 64}) {
      const GroupAttentionTiling tiling{consumers, keys};
      if (!fits_registers(kernel, tiling) ||
          block_of(kernel, tiling).shared_bytes() > problem.target.shared_bytes)
        continue;
      if (consumers > 1) space.emplace_back(GroupAttentionTiling{consumers, keys, true});
      space.emplace_back(tiling);
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kHopperAttention{suits_group_attention, group_attention_space};

}  // namespace tilestitch::codegen::cuda
