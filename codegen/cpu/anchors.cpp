// Matrix products and attention: the problem for the kernels' headers, and its epilogue.
#include <algorithm>

#include "base/check.h"
#include "codegen/cpu/function_writer.h"
#include "codegen/cpu/stage_writer.h"
#include "runtime/memory.h"

namespace tilestitch::codegen {
namespace {

using fusion::Anchor;

/// The multiply-adds that make it worth a thread's while to claim a task.
constexpr std::int64_t kWorkPerClaim = 200'000;

/// A bit for each height of register tile that `total` rows, taken `block` at a time, can leave
/// over. If that is not known, the powers of two add up to any.
int remainders(const Sym& total, std::int64_t block, int tile_rows) {
  if (!total.is_constant()) {
    int heights = 0;
    for (int height = 1; height < tile_rows; height *= 2) heights |= 1 << height;
    return heights;
  }
  const std::int64_t of_full_block = total.constant() >= block ? block % tile_rows : 0;
  return (1 << of_full_block | 1 << total.constant() % block % tile_rows) & ~1;
}

/// Enough multiply-adds in a step that the loop's own instructions do not count.
int unroll_of(int tile_rows, int tile_vectors) { return tile_rows * tile_vectors > 16 ? 2 : 4; }

/// The depth of a block is a multiple of any unrolling.
std::string registers(int rows, int vectors, int remainders, const Sym& depth, int terms = 1) {
  const int unroll = unroll_of(rows, vectors) * terms;
  return fmt::format("Registers<{}, {}, {:#b}, {}, {}>", rows, vectors, remainders, unroll,
                     mod(depth, unroll) != 0);
}

class AnchorWriter : public FunctionWriter {
 public:
  using FunctionWriter::FunctionWriter;

  static void write_kernel(const auto& /*config*/) {
    internal_error("the config is not for an anchor on a CPU");
  }

  void write_kernel(const MatmulConfig& config) {
    const Anchor& product = anchor();
    const std::int64_t width = std::int64_t{config.tile_vectors} * lanes_;
    const Sym work = min(rows(), config.block_rows) * config.block_columns * product.depth;
    open_function("matmul");
    open_tasks(outer_loops_but(2),
               ceil_div(rows(), config.block_rows) * ceil_div(columns(), config.block_columns),
               ceil_div(kWorkPerClaim, max(work, 1)));
    // Each row of the left operand needs room for a copy, or for its offset.
    const std::int64_t element = bytes_of(product.dtype);
    const std::int64_t left =
        config.packs_left ? (config.block_depth + kAlignment) * element : bytes_of(DType::i64);
    division_.scratch_bytes = config.block_rows * (config.block_columns * element + left) +
                              config.block_depth * width * element;
    out_.line(
        "using Shape = {};",
        registers(config.tile_rows, config.tile_vectors,
                  remainders(rows(), config.block_rows, config.tile_rows),
                  product.windows ? product.windows->run_length : product.depth, product.terms));
    out_.line("using Feed = {};", feeding(config));
    out_.line("const Blocks blocks{{.rows = {}, .columns = {}, .depth = {}}};", config.block_rows,
              config.block_columns, config.block_depth);
    write_problem(
        fmt::format("Product<{}, {}>", operand_dtype(kernel_, 0), operand_dtype(kernel_, 1)),
        {"a", "b"}, {{"rows", rows()}, {"columns", columns()}, {"depth", product.depth}});
    out_.close();
    write_windows();
    write_epilogue("matmul<Shape, Feed>(problem, windows, blocks");
  }

  void write_kernel(const AttentionConfig& config) {
    const Anchor& attention = anchor();
    const std::int64_t width = std::int64_t{config.tile_vectors} * lanes_;
    const Sym work = attention.keys * (attention.depth + columns()) * width;
    open_function("attention");
    open_tasks(outer_loops_but(2), ceil_div(rows(), width), ceil_div(kWorkPerClaim, max(work, 1)));
    division_.scratch_bytes = (attention.depth + 2 * config.block_keys + 2 * columns() + lanes_) *
                              width * bytes_of(attention.dtype);
    const Sym visible_keys =
        attention.causal || attention.has_mask() ? Sym::symbol("any") : attention.keys;
    const auto tile = [&](const Sym& total, std::int64_t block, const Sym& depth) {
      return registers(config.tile_rows, config.tile_vectors,
                       remainders(total, block, config.tile_rows), depth);
    };
    out_.line("using Shape = AttentionRegisters<{}, {}>;",
              tile(visible_keys, config.block_keys, attention.depth),
              tile(value_width(), config.tile_rows, visible_keys));
    write_attention_problem();
    write_epilogue(fmt::format("attention<Shape, Kind>(problem, {}", config.block_keys));
  }

  void write_kernel(const FewQueriesConfig& config) {
    constexpr std::int64_t kMostVectors = 8;
    const Anchor& attention = anchor();
    const Sym work = attention.keys * (attention.depth + columns()) * min(rows(), config.queries);
    const Sym needed = ceil_div(value_width(), lanes_);
    const std::int64_t vectors =
        needed.is_constant() ? std::clamp<std::int64_t>(needed.constant(), 1, kMostVectors) : 4;
    const bool has_tail =
        mod(attention.depth, lanes_) != 0 || mod(value_width(), vectors * lanes_) != 0;
    open_function("few_queries");
    open_tasks(outer_loops_but(2), ceil_div(rows(), config.queries),
               ceil_div(kWorkPerClaim / 4, max(work, 1)));
    division_.scratch_bytes =
        (config.block_keys +
         (attention.depth + columns() + (vectors + 2) * lanes_) * config.queries) *
        bytes_of(attention.dtype);
    write_attention_problem();
    write_epilogue(fmt::format("few_queries<{}, {}, {}, Kind>(problem, {}", config.queries, vectors,
                               has_tail, config.block_keys));
  }

 private:
  std::string feeding(const MatmulConfig& config) const {
    const std::int64_t width = std::int64_t{config.tile_vectors} * lanes_;
    const bool is_packed = anchor().op == ir::Op::packed_matmul;
    const std::int64_t packed_width = is_packed ? anchor().operands[1].row_stride.constant() : 0;
    const Sym height = min(rows(), config.block_rows);
    const std::int64_t tiles =
        ceil_div(height.is_constant() ? height.constant() : config.block_rows, config.tile_rows);
    const std::int64_t step_bytes =
        (width * bytes_of(operand_dtype(kernel_, 1)) + (is_packed ? 0 : kAlignment)) *
        unroll_of(config.tile_rows, config.tile_vectors) * anchor().terms;
    // The CPU follows the streams of several panels by itself.
    const std::int64_t lines =
        is_packed && width > packed_width
            ? 0
            : ceil_div(step_bytes, kAlignment * std::max<std::int64_t>(tiles, 1));
    // A narrower tile for the last columns is worth compiling only if they are a good share.
    const std::int64_t last =
        columns().is_constant() ? ceil_div(columns().constant() % width, lanes_) : 0;
    const bool narrows =
        last > 0 && (config.tile_vectors - last) * lanes_ * 25 >= columns().constant();
    return fmt::format("Feeding<{}, {}, {}, {}>", packed_width, config.packs_left, lines,
                       narrows ? last : 0);
  }

  void write_windows() {
    const auto& windows = anchor().windows;
    if (!windows) return out_.line("const NoWindows windows;");
    out_.open("const Windows windows", "};");
    out_.line("{},", index_text(windows->run_length));
    for (const auto& [variable, offset] : {std::pair(kernel_.row(), windows->row_offset),
                                           std::pair(windows->run, windows->run_offset)}) {
      out_.line("[&](i64 {}) -> i64 {{ return {}; }},", variable_name(variable),
                index_text(offset));
    }
    out_.close();
  }

  void write_attention_problem() {
    const Anchor& attention = anchor();
    out_.line("using Kind = {};", flavour_text(attention));
    write_problem(fmt::format("Attention<{}>", attention.dtype), {"query", "key", "value", "mask"},
                  {{"queries", rows()},
                   {"value_width", value_width()},
                   {"key_width", attention.depth},
                   {"keys", attention.keys}});
    out_.line(".scale = {}[0],", literal_text(attention.scale, attention.dtype));
    out_.close();
  }

  /// Leaves the initialiser open for further fields.
  void write_problem(std::string_view type, const std::vector<std::string_view>& matrices,
                     const std::vector<std::pair<std::string_view, Sym>>& sizes) {
    out_.open(fmt::format("const {} problem", type), "};");
    auto name = matrices.begin();
    for (const Anchor::Matrix& matrix : anchor().operands) {
      out_.line(".{} = {{&{}[{}], {}, {}}},", *name++, buffer_name(kernel_, matrix.buffer),
                index_text(matrix.offset), index_text(matrix.row_stride),
                index_text(matrix.column_stride));
    }
    for (const auto& [field, size] : sizes) out_.line(".{} = {},", field, index_text(size));
  }

  void write_epilogue(std::string_view call) {
    out_.open(
        fmt::format("{0}, part, reinterpret_cast<{1}*>(scratch), [&](Tile<{1}> tile) TS_LAMBDA",
                    call, anchor().dtype),
        "});");
    out_.open(fmt::format("for (i64 {0} = tile.first_row; {0} < tile.last_row; ++{0})",
                          variable_name(kernel_.row())));
    StageWriter(out_, kernel_, {}, lanes_).write_rows("tile.first_column", "tile.last_column");
  }

  const Anchor& anchor() const {
    if (!kernel_.anchor) internal_error("the config is for a kernel with an anchor");
    return *kernel_.anchor;
  }
  const Sym& rows() const { return kernel_.row().extent(); }
  Sym value_width() const { return value_width_of(kernel_); }
};

}  // namespace

bool can_take_few_queries(const Kernel& kernel) {
  const auto is_contiguous = [](const Anchor::Matrix& it) { return it.column_stride == 1; };
  return kernel.anchor && kernel.anchor->op == ir::Op::attention && !kernel.anchor->causal &&
         std::ranges::all_of(kernel.anchor->operands, is_contiguous);
}

Source emit_anchored(const Kernel& kernel, const Config& config, int lanes) {
  AnchorWriter writer(kernel, config, lanes);
  std::visit([&](const auto& tiling) { writer.write_kernel(tiling); }, config);
  return writer.finish();
}

}  // namespace tilestitch::codegen
