// The family of attention on tensor cores, with or without a rule.

#include <algorithm>
#include <array>

#include "base/number.h"
#include "codegen/cuda/rule_writer.h"
#include "codegen/cuda/warp_rows.h"
#include "codegen/family.h"
#include "runtime/backend.h"

namespace tilestitch::codegen::cuda {
namespace {

/// The columns of a split's row that follow its sums: their peak and their total.
constexpr int kSoftmaxColumns = 2;

struct FlashTiling {
  int warps = 0;
  int warp_rows = 0;  ///< The queries of a warp.
  int block_keys = 0;
  int splits = 1;  ///< Of the keys, over blocks.
  int vector = 1;  ///< Of the epilogue.
};

std::string name_of(const FlashTiling& it) {
  return fmt::format("warps={},queries={},keys={},vector={}{}", it.warps, it.warp_rows,
                     it.block_keys, it.vector, unless_plain("splits", it.splits, 1));
}

Knobs knobs_of(const FlashTiling& it) {
  return {{"warps", it.warps},
          {"queries", it.warp_rows},
          {"keys", it.block_keys},
          {"splits", it.splits, false}};
}

std::int64_t shared_bytes_of(const FlashTiling& tiling, const Kernel& kernel) {
  const std::int64_t queries = std::int64_t{tiling.warps} * tiling.warp_rows;
  const std::int64_t key_width = padded_width(kernel.anchor.value().depth);
  const Sym width = value_width_of(kernel);
  // The queries, and two stages of keys and values.
  const std::int64_t tiles =
      queries * key_width + 2 * (key_width + padded_width(width)) * tiling.block_keys;
  return std::max(tiles * bytes_of(operand_dtype(kernel, 0)),
                  results_bytes(queries, width.constant() + kSoftmaxColumns, DType::f32));
}

/// For its output, its scores, and their weights in 16 bits.
int registers_of(const FlashTiling& tiling, const Kernel& kernel) {
  return warp_row_registers(kernel, tiling.warp_rows,
                            kernel.column().extent().constant() + tiling.block_keys * 3 / 2);
}

void write_flash(AnchorWriter& writer, const FlashTiling& tiling) {
  const Kernel& kernel = writer.kernel();
  const DType dtype = operand_dtype(kernel, 0);
  const Sym width = value_width_of(kernel);
  const Sym columns = tiling.splits > 1 ? width + kSoftmaxColumns : writer.column().extent();
  const int vector = fitting_vector(columns, tiling.vector);
  writer.open_blocks(ceil_div(writer.row().extent(), tiling.warps * tiling.warp_rows),
                     tiling.splits, tiling.warps * kWarp, shared_bytes_of(tiling, kernel));
  writer.write_attention_problem();
  write_score_rule(writer);
  writer.out().line("FlashAttention<{}, Softmax, {}, {}, {}, {}, {}> attention;", dtype,
                    tiling.warps, tiling.warp_rows, tiling.block_keys, writer.anchor().depth,
                    width);
  const std::string call =
      fmt::format("attention.run<{}, {}>(problem, rule, part, split", tiling.splits, vector);
  if (tiling.splits == 1) return writer.write_epilogue(call, vector);
  const AnchorWriter::Slabs slabs = writer.reserve_slabs(tiling.splits, columns);
  writer.write_to_slabs(call, vector, slabs);
  writer.write_second_pass(1, [&](int /*vector*/) {
    return fmt::format("merge_splits<{}, {}>({}, {}, {}, {})",
                       softmax_options_text(writer.anchor()), tiling.splits, slabs.first,
                       slabs.apart, width, variable_name(writer.column()));
  });
}

Source source_of(const Kernel& kernel, const FlashTiling& tiling, const Target& /*target*/) {
  AnchorWriter writer(kernel, name_of(tiling), "attention");
  write_flash(writer, tiling);
  return writer.finish();
}

double cycles_of(const Problem& problem, const FlashTiling& tiling) {
  const Kernel& kernel = problem.kernel();
  const fusion::Anchor& anchor = problem.anchor();
  const double queries = real(problem.outer_extent(-2));
  const double value_width = real(problem.outer_extent(-1));
  const double width = value_width + real(problem.typical(anchor.depth));
  const double rows = tiling.warps * tiling.warp_rows;
  double keys = real(problem.typical(anchor.keys));
  if (anchor.causal) keys = std::min(keys, (queries + rows) / 2);

  const double busy = rows * (tiling.block_keys * score_cycles(problem, width) +
                              value_width / kWarp / kWarpInstructions);
  const double bytes = tiling.block_keys * width * real(bytes_of(operand_dtype(kernel, 0)));
  const MainLoop loop{.tiles = parts(queries, rows),
                      .splits = tiling.splits,
                      .threads = tiling.warps * kWarp,
                      .registers = registers_of(tiling, kernel),
                      .shared_bytes = shared_bytes_of(tiling, kernel),
                      .steps = parts(keys, tiling.block_keys),
                      .busy = overlapped(busy, tiling.warps * bytes / kSharedBytes),
                      .bytes = bytes,
                      .results = rows * value_width,
                      .vector = tiling.vector};
  return with_traffic(problem, main_loop_cycles(problem, loop));
}

bool can_flash(const Problem& problem) {
  const Kernel& kernel = problem.kernel();
  if (!is_anchored_on(kernel, ir::Op::attention) && !is_anchored_on(kernel, ir::Op::flex_attention))
    return false;
  const DType dtype = operand_dtype(kernel, 0);
  const auto fits = [&](const Sym& width) {
    return backend_of(problem.target).passes.takes_on_tensor_cores(width, dtype);
  };
  return fits(kernel.anchor.value().depth) && fits(value_width_of(kernel));
}

std::vector<Config> flash_space(const Problem& problem) {
  constexpr std::int64_t kLeastSymbolicKeys = 512;
  // The warps of a block, and the queries of each.
  constexpr std::array<std::pair<int, int>, 5> kBlocks{
      {{4, 16}, {4, 32}, {8, 16}, {2, 16}, {1, 16}}};
  const Kernel& kernel = problem.kernel();
  const std::int64_t keys = problem.assumed(kernel.anchor.value().keys, kLeastSymbolicKeys);
  std::vector<Config> space;
  for (const auto& [warps, warp_rows] : kBlocks) {
    const double blocks =
        problem.points(kernel.batch()) * parts(real(problem.outer_extent(-2)), warps * warp_rows);
    for (const int block_keys : {64, 32, 128, 16}) {
      FlashTiling tiling{warps, warp_rows, block_keys, 1,
                         operand_dtype(kernel, 0) == DType::f32 ? 4 : 8};
      if (registers_of(tiling, kernel) > kMostRegisters ||
          shared_bytes_of(tiling, kernel) > problem.target.shared_bytes)
        continue;
      for (const int splits : splits_for(problem, blocks, 2 * ceil_div(keys, block_keys))) {
        tiling.splits = splits;
        space.emplace_back(tiling);
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kFlashAttention{can_flash, flash_space};

}  // namespace tilestitch::codegen::cuda
