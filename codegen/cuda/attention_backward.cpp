// The family of attention's backward pass on tensor cores.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/rule_writer.h"
#include "codegen/cuda/warp_rows.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct BackwardTiling {
  int warps = 0;
  int warp_queries = 0;  ///< That a warp owns, in the pass for their gradients.
  int warp_keys = 0;
  int step = 0;  ///< The lines of the other kind that a block takes at a time.
  /// Whether the values have a pass of their own, which wide heads need for lack of registers.
  bool parts_values = false;
};

std::string name_of(const BackwardTiling& it) {
  return fmt::format("warps={},queries={},keys={},step={}{}", it.warps, it.warp_queries,
                     it.warp_keys, it.step, unless_plain("passes", it.parts_values ? 3 : 2, 2));
}

Knobs knobs_of(const BackwardTiling& it) {
  return {{"warps", it.warps},
          {"queries", it.warp_queries},
          {"keys", it.warp_keys},
          {"step", it.step},
          {"passes", it.parts_values ? 3 : 2}};
}

struct BackwardPass {
  std::string_view gradients;  ///< As kernels/cuda/attention_backward.h names them.
  int warp_lines = 0;
  Sym own;  ///< How many queries or keys its blocks share out, and how many each goes through.
  Sym others;
  std::int64_t width = 0;      ///< Of its gradients together.
  bool has_cotangents = true;  ///< Whether it computes those of the scores, beside the weights.
};

std::vector<BackwardPass> passes_of(const Kernel& kernel, const BackwardTiling& tiling) {
  const fusion::Anchor& anchor = kernel.anchor.value();
  const Sym& queries = anchor.rule.value().query.extent();
  const std::int64_t key_width = anchor.depth.constant();
  const std::int64_t value_width = anchor.value_width.constant();
  const BackwardPass first{"of_queries", tiling.warp_queries, queries, anchor.keys, key_width};
  const auto by_keys = [&](std::string_view gradients, std::int64_t width, bool has_cotangents) {
    return BackwardPass{gradients, tiling.warp_keys, anchor.keys, queries, width, has_cotangents};
  };
  if (!tiling.parts_values)
    return {first, by_keys("of_keys_and_values", key_width + value_width, true)};
  return {first, by_keys("of_keys", key_width, true), by_keys("of_values", value_width, false)};
}

std::int64_t shared_bytes_of(const Kernel& kernel, const BackwardTiling& tiling,
                             const BackwardPass& pass) {
  const fusion::Anchor& anchor = kernel.anchor.value();
  const std::int64_t rows = std::int64_t{tiling.warps} * pass.warp_lines;
  // Its own lines and two stages of the others. Those that are queries come with two numbers.
  const std::int64_t line = (padded_width(anchor.depth) + padded_width(anchor.value_width)) *
                                bytes_of(operand_dtype(kernel, 0)) +
                            2 * bytes_of(anchor.dtype);
  return std::max(line * (rows + std::int64_t{2} * tiling.step),
                  results_bytes(rows, kernel.column().extent().constant(), anchor.dtype));
}

int registers_of(const Kernel& kernel, const BackwardTiling& tiling, const BackwardPass& pass) {
  return warp_row_registers(kernel, pass.warp_lines,
                            pass.width + std::int64_t{tiling.step} * (pass.has_cotangents ? 2 : 1));
}

int vector_of_gradients(const Kernel& kernel) {
  return fitting_vector(kernel.column().extent(), 4);
}

void write_backward_problem(AnchorWriter& writer) {
  const fusion::Anchor& anchor = writer.anchor();
  const Sym& queries = anchor.rule.value().query.extent();
  const DType dtype = operand_dtype(writer.kernel(), 0);
  writer.write_source("query", 0, dtype, {queries, anchor.depth});
  writer.write_source("key", 1, dtype, {anchor.keys, anchor.depth});
  writer.write_source("value", 2, dtype, {anchor.keys, anchor.value_width});
  writer.write_source("cotangent", 3, dtype, {queries, anchor.value_width});
  writer.write_source("lse", 4, anchor.dtype, {queries, 1});
  writer.write_source("shift", 5, anchor.dtype, {queries, 1});
  writer.out().line(
      "const auto problem = backward_problem({}, query, key, value, cotangent, lse, shift);",
      literal_text(anchor.scale, anchor.dtype));
}

Source source_of(const Kernel& kernel, const BackwardTiling& tiling, const Target& /*target*/) {
  AnchorWriter writer(kernel, name_of(tiling), "attention_backward");
  const int vector = vector_of_gradients(kernel);
  for (const BackwardPass& pass : passes_of(kernel, tiling)) {
    writer.open_blocks(ceil_div(pass.own, std::int64_t{tiling.warps} * pass.warp_lines), 1,
                       tiling.warps * kWarp, shared_bytes_of(kernel, tiling, pass));
    write_backward_problem(writer);
    write_score_rule(writer);
    writer.out().line("AttentionBackward<{}, Gradients::{}, {}, {}, {}, {}, {}> backward;",
                      operand_dtype(kernel, 0), pass.gradients, tiling.warps, pass.warp_lines,
                      tiling.step, writer.anchor().depth, writer.anchor().value_width);
    writer.write_epilogue(fmt::format("backward.run<{}>(problem, rule, part", vector), vector);
  }
  return writer.finish();
}

double cycles_of(const Problem& problem, const BackwardTiling& tiling) {
  const Kernel& kernel = problem.kernel();
  const double key_width = real(problem.anchor().depth.constant());
  const double value_width = real(problem.anchor().value_width.constant());
  const double element = real(bytes_of(operand_dtype(kernel, 0)));
  double cycles = 0;
  for (const BackwardPass& pass : passes_of(kernel, tiling)) {
    const double rows = tiling.warps * pass.warp_lines;
    const double scored = key_width + (pass.has_cotangents ? value_width : 0);
    const double depth = scored + real(pass.width);
    // In each step, each warp reads its own lines again, and all of the others.
    const double reads = (rows * scored + tiling.warps * tiling.step * depth) * element;
    cycles += main_loop_cycles(
        problem, {.tiles = parts(real(problem.typical(pass.own)), rows),
                  .threads = tiling.warps * kWarp,
                  .registers = registers_of(kernel, tiling, pass),
                  .shared_bytes = shared_bytes_of(kernel, tiling, pass),
                  .steps = parts(real(problem.typical(pass.others)), tiling.step),
                  .busy = overlapped(rows * tiling.step * score_cycles(problem, depth),
                                     reads / kSharedBytes),
                  .bytes = tiling.step * (key_width + value_width) * element,
                  .results = rows * real(pass.width),
                  .vector = vector_of_gradients(kernel)});
  }
  return with_traffic(problem, cycles);
}

std::vector<Config> backward_space(const Problem& problem) {
  const auto fits = [&](const BackwardTiling& tiling) {
    return std::ranges::all_of(passes_of(problem.kernel(), tiling), [&](const BackwardPass& pass) {
      return registers_of(problem.kernel(), tiling, pass) <= kMostRegisters &&
             shared_bytes_of(problem.kernel(), tiling, pass) <= problem.target.shared_bytes;
    });
  };
  std::vector<Config> space;
  for (const int warps : {4, 8, 2, 1}) {
    for (const auto [queries, keys] : {std::pair{16, 16}, {32, 16}, {32, 32}}) {
      for (const int step : {64, 32, 16}) {
        for (const bool parts_values : {false, true}) {
          const BackwardTiling tiling{warps, queries, keys, step, parts_values};
          if (fits(tiling)) space.emplace_back(tiling);
        }
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kAttentionBackward{
    [](const Problem& it) { return is_anchored_on(it.kernel(), ir::Op::attention_backward); },
    backward_space};

}  // namespace tilestitch::codegen::cuda
