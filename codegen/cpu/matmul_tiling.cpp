#include "codegen/cpu/matmul_tiling.h"

#include <algorithm>
#include <array>

#include "base/number.h"
#include "base/text.h"

namespace tilestitch::codegen::cpu {

std::string name_of(const MatmulTiling& it) {
  constexpr std::array kStreams{"", ",stream", ",stream=l1", ",stream=l2"};
  return fmt::format("tile={}x{},block={}x{}x{}{}{}{}", it.tile.rows, it.tile.vectors,
                     it.block_rows, it.block_columns, it.block_depth,
                     it.packs_left ? ",packed" : "",
                     kStreams.at(static_cast<std::size_t>(it.streaming)),
                     it.choice == 0 && is_float(it.engine->left) && !it.engine->has_tiles
                         ? ""
                         : fmt::format(",engine={}", it.engine->name));
}

Knobs knobs_of(const MatmulTiling& it) {
  return {{kEngineKnob, it.choice},
          {"tile", sides(it.tile.rows, it.tile.vectors)},
          {"block rows", it.block_rows},
          {"block columns", it.block_columns},
          {"block depth", it.block_depth},
          {"packs left", it.packs_left ? 1 : 0},
          {"streaming", static_cast<std::int64_t>(it.streaming)}};
}

std::int64_t packed_width_of(const fusion::Anchor& product) {
  return product.op == ir::Op::packed_matmul ? product.operands[1].row_stride.constant() : 0;
}

double right_bytes(const fusion::Kernel& kernel, double count) {
  const ir::ProductFormat& format = kernel.anchor.value().format;
  const double each = packed_width_of(kernel.anchor.value()) > 0
                          ? real(format.elements()) / real(format.rows())
                          : 1;
  return count * each * real(bytes_of(operand_dtype(kernel, 1)));
}

bool has_interleaved_batch(const Problem& problem) {
  const fusion::Anchor& product = problem.anchor();
  const Shape batch = problem.kernel().batch();
  if (batch.empty() || product.is_routed()) return false;
  if (product.windows) return true;
  const fusion::Anchor::Matrix& left = product.operands[0];
  return left.column_stride == 1 && std::ranges::all_of(batch, [&](const Sym& loop) {
           const std::int64_t step = problem.typical(left.offset.stride_along(loop).value_or(0));
           return step > 0 && step < problem.typical(left.row_stride);
         });
}

std::int64_t rows_together(const Problem& problem) {
  const fusion::Anchor& product = problem.anchor();
  const bool has_runs = product.is_routed() && product.operands[2].row_stride != 0;
  return ceil_div(problem.outer_extent(-2), has_runs ? product.route.extent().constant() : 1);
}

}  // namespace tilestitch::codegen::cpu
