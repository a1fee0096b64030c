// Attention: on tensor cores where its widths allow, and otherwise a warp for each query.
#include <bit>

#include "base/number.h"
#include "codegen/cuda/anchor_writer.h"

namespace tilestitch::codegen {
namespace {

/// The columns of a split's row that follow its sums: their peak and their total.
constexpr int kSoftmaxColumns = 2;

void write_problem(GpuAnchorWriter& writer) {
  const fusion::Anchor& attention = writer.anchor();
  const Sym& queries = writer.row().extent();
  const DType dtype = operand_dtype(writer.kernel(), 0);
  const bool has_mask = attention.has_mask();
  writer.out().line("using Kind = {};", flavour_text(attention));
  writer.write_source("query", 0, dtype, {queries, attention.depth});
  writer.write_source("key", 1, dtype, {attention.keys, attention.depth});
  writer.write_source("value", 2, dtype, {attention.keys, value_width_of(writer.kernel())});
  if (has_mask) writer.write_source("mask", 3, dtype, {queries, attention.keys});
  writer.out().line("const auto problem = attention_of({}, query, key, value, {});",
                    literal_text(attention.scale, attention.dtype), has_mask ? "mask" : "NoMask{}");
}

void write_by_rows(GpuAnchorWriter& writer, const GpuAttentionConfig& config) {
  constexpr int kColumns = 4 * kWarp;
  const Sym across = ceil_div(writer.column().extent(), kColumns);
  const Sym parts = ceil_div(writer.row().extent(), config.warps) * across;
  const Sym part = Sym::index("part", parts);
  writer.open_blocks(parts, 1, config.warps * kWarp, 0);
  write_problem(writer);
  writer.write_epilogue(
      fmt::format("attention_by_rows<Kind>(problem, {} + Index(threadIdx.x / kWarp), {}",
                  index_text(floor_div(part, max(across, 1)) * config.warps),
                  index_text(mod(part, max(across, 1)) * kColumns)),
      1);
}

void write_flash(GpuAnchorWriter& writer, const GpuAttentionConfig& config) {
  const Kernel& kernel = writer.kernel();
  const DType dtype = operand_dtype(kernel, 0);
  const Sym width = value_width_of(kernel);
  const Sym columns = config.splits > 1 ? width + kSoftmaxColumns : writer.column().extent();
  const int vector = fitting_vector(columns, config.vector);
  writer.open_blocks(ceil_div(writer.row().extent(), config.warps * config.warp_rows),
                     config.splits, config.warps * kWarp, shared_bytes_of(config, kernel));
  write_problem(writer);
  writer.out().line("FlashAttention<{}, {}, Kind, {}, {}, {}, {}, {}> attention;", dtype,
                    dtype == DType::f32, config.warps, config.warp_rows, config.block_keys,
                    writer.anchor().depth, width);
  const std::string call =
      fmt::format("attention.run<{}, {}>(problem, part, split", config.splits, vector);
  if (config.splits == 1) return writer.write_epilogue(call, vector);
  const GpuAnchorWriter::Slabs slabs = writer.reserve_slabs(config.splits, columns);
  writer.write_to_slabs(call, vector, slabs);
  writer.write_second_pass(1, [&](int /*vector*/) {
    return fmt::format("merge_splits<{}, {}>({}, {}, {}, {})", flavour_text(writer.anchor()),
                       config.splits, slabs.first, slabs.apart, width,
                       variable_name(writer.column()));
  });
}

}  // namespace

bool can_flash(const Kernel& kernel) {
  constexpr std::int64_t kWidestBytes = 512;
  const DType dtype = operand_dtype(kernel, 0);
  const auto fits = [&](const Sym& width) {
    return width.is_constant() && width != 0 && width.constant() * bytes_of(dtype) <= kWidestBytes;
  };
  return dtype != DType::f64 && fits(kernel.anchor.value().depth) && fits(value_width_of(kernel));
}

std::int64_t shared_bytes_of(const GpuAttentionConfig& config, const Kernel& kernel) {
  if (config.warp_rows == 0) return 0;
  const auto padded = [](const Sym& width) {
    return static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(width.constant(), 16)));
  };
  const std::int64_t queries = std::int64_t{config.warps} * config.warp_rows;
  const std::int64_t key_width = padded(kernel.anchor.value().depth);
  const Sym width = value_width_of(kernel);
  const std::int64_t tiles =
      queries * key_width + 2 * (key_width + padded(width)) * config.block_keys;
  return std::max(tiles * bytes_of(operand_dtype(kernel, 0)),
                  results_bytes(queries, width.constant() + kSoftmaxColumns, DType::f32));
}

Source emit_gpu(const Kernel& kernel, const GpuAttentionConfig& config) {
  GpuAnchorWriter writer(kernel, config, "attention");
  config.warp_rows == 0 ? write_by_rows(writer, config) : write_flash(writer, config);
  return writer.finish();
}

}  // namespace tilestitch::codegen
