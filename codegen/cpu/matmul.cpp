#include <algorithm>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/matmul_tiling.h"
#include "runtime/memory.h"

namespace tilestitch::codegen::cpu {
namespace {

/// Opens a loop over the task's runs of rows, and defines the route of each.
void open_runs(AnchorWriter& writer, const MatmulTiling& tiling) {
  const fusion::Anchor& product = writer.anchor();
  const fusion::Anchor::Matrix& routes = product.operands[2];
  writer.out().line("Runs run({{&{}[{}], {}, 0}}, {}, blocks.rows, part / ({}) * blocks.rows);",
                    buffer_name(writer.kernel(), routes.buffer), index_text(routes.offset),
                    index_text(routes.row_stride), index_text(writer.rows()),
                    index_text(ceil_div(writer.columns(), tiling.block_columns)));
  writer.out().open("while (run.advance())");
  writer.out().line("const i64 {} = run.route({}, fault);", variable_name(product.route),
                    product.route.extent());
}

std::string operand_access(const AnchorWriter& writer, const MatmulTiling& tiling) {
  // A narrower tile for the last columns is worth compiling if it saves one column in this many.
  constexpr std::int64_t kLeastSaving = 25;
  const int lanes = writer.lanes();
  const std::int64_t width = std::int64_t{tiling.tile.vectors} * lanes;
  const std::int64_t packed_width = packed_width_of(writer.anchor());
  const Sym height = min(writer.rows(), tiling.block_rows);
  // A stream's rows may be so few that one tile must do all the prefetching.
  const std::int64_t unless_known = tiling.streaming == Streaming::off ? tiling.block_rows : 1;
  const std::int64_t tiles =
      ceil_div(height.is_constant() ? height.constant() : unless_known, tiling.tile.rows);
  // A row that is not packed may straddle one more line of the cache.
  const std::int64_t row_bytes =
      static_cast<std::int64_t>(right_bytes(writer.kernel(), real(width))) +
      (packed_width > 0 ? 0 : kAlignment);
  const std::int64_t step_bytes =
      row_bytes * tiling.tile.unroll(*tiling.engine) * tiling.engine->terms;
  const std::int64_t prefetches =
      tiling.streaming == Streaming::by_hardware || writer.anchor().gathered
          ? 0
          : ceil_div(step_bytes, kAlignment * std::max<std::int64_t>(tiles, 1));
  const Sym& columns = writer.columns();
  const std::int64_t last = columns.is_constant() ? ceil_div(columns.constant() % width, lanes) : 0;
  const bool narrows = !tiling.engine->has_tiles && last > 0 &&
                       (tiling.tile.vectors - last) * lanes * kLeastSaving >= columns.constant();
  const ir::ProductFormat& format = writer.anchor().format;
  const std::string codes =
      format.has_nibbles      ? fmt::format(", Nibbles<{}>", tiling.tile.decodes_nibbles)
      : format.code_bits != 0 ? fmt::format(", ScaledCodes<{}>", format.code_bits)
                              : "";
  return fmt::format("OperandAccess<{}, {}, {}, {}, {}{}>", packed_width, tiling.packs_left,
                     prefetches, tiling.streaming == Streaming::into_l1 ? "kIntoL1" : "kIntoL2",
                     narrows ? last : 0, codes);
}

/// A short last block would wait for its weights, so a symbolic number of rows is dealt out evenly,
/// to as many blocks as before.
Sym even_rows(const Sym& rows, const MatmulTiling& tiling) {
  if (rows.is_constant()) return tiling.block_rows;
  const Sym each = ceil_div(rows, max(ceil_div(rows, tiling.block_rows), 1));
  return min(ceil_div(each, tiling.tile.rows) * tiling.tile.rows, tiling.block_rows);
}

std::string function_text(const Sym& variable, const Sym& offset) {
  return fmt::format("[&](i64 {}) -> i64 {{ return {}; }}", variable_name(variable),
                     index_text(offset));
}

/// A group's channels are a short run in each pixel, which no hardware prefetcher follows.
int rows_to_prefetch(const Kernel& kernel, const MatmulTiling& tiling, const Target& target) {
  constexpr std::int64_t kLongestRun = 64;
  const fusion::Anchor& product = kernel.anchor.value();
  const Kernel::Buffer& image = kernel.buffers[product.operands[0].buffer];
  const bool is_scattered = tiling.sweeps_batch && product.windows &&
                            provably_at_most(product.windows->run_length, kLongestRun);
  const bool is_cached = provably_at_most(image.elements * bytes_of(image.dtype), target.l2_bytes);
  return is_scattered && !is_cached ? tiling.tile.rows : 0;
}

void write_windows(AnchorWriter& writer, int rows_ahead) {
  const auto& windows = writer.anchor().windows;
  if (!windows) return writer.out().line("const NoWindows windows;");
  writer.out().line("const auto windows = windows_at<{}, {}, {}>(", windows->run_length,
                    windows->is_interleaved ? windows->run.extent() : 0, rows_ahead);
  writer.out().line("    {},", function_text(writer.kernel().row(), windows->row_offset));
  writer.out().line("    {});", function_text(windows->run, windows->run_offset));
}

/// Neighbouring columns that are evenly spaced, as the places in a row of an image are.
struct ColumnRun {
  Sym length = 1;
  std::int64_t step = 1;
};

ColumnRun column_run_of(const ir::SeparableLayout& layout) {
  Shape lengths{layout.column.extent()};
  layout.column_offset.for_each_atom([&](const Atom& atom) {
    if (atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod)
      lengths.push_back(atom.right);
  });
  for (const Sym& length : lengths) {
    const Sym within = Sym::index("within", length);
    const Sym column =
        Sym::index("run", ceil_div(layout.column.extent(), length)) * length + within;
    const auto step =
        layout.column_offset.substitute({{layout.column.name(), column}}).stride_along(within);
    if (step && step->is_constant()) return {length, step->constant()};
  }
  return {};
}

void write_gatherer(AnchorWriter& writer, const MatmulTiling& tiling) {
  const auto& gathered = writer.anchor().gathered;
  if (!gathered) return writer.out().line("const Absent gatherer;");
  const ColumnRun run = column_run_of(*gathered);
  writer.out().line("const auto gatherer = gathered_at<{}>(", run.step);
  writer.out().line("    {},", function_text(gathered->row, gathered->row_offset));
  writer.out().line("    {},", function_text(gathered->column, gathered->column_offset));
  writer.out().line("    {}, {});", index_text(run.length),
                    writer.reserve(DType::i64, tiling.block_depth));
}

void write_scratch(AnchorWriter& writer, const MatmulTiling& tiling) {
  const Engine& engine = *tiling.engine;
  const fusion::Anchor& product = writer.anchor();
  const std::int64_t rows = tiling.block_rows;
  const std::int64_t panel = tiling.block_depth * tiling.tile.vectors * writer.lanes();
  // A line more for each row of the copy puts the rows into different sets of the cache.
  const std::int64_t stride = tiling.block_depth + kAlignment / bytes_of(engine.left);
  writer.write_scratch(
      fmt::format("MatmulScratch<{}, {}>", product.dtype, engine.left),
      {".sums = " + writer.reserve(product.dtype, rows * tiling.block_columns),
       ".panel = " +
           writer.reserve(DType::u8, packed_width_of(product) > 0 && !product.format.is_encoded()
                                         ? 0
                                         : panel * bytes_of(engine.right)),
       ".left.copy = " + writer.reserve(engine.left, tiling.packs_left ? rows * stride : 0),
       fmt::format(".left.stride = {}", stride),
       ".left.offsets = " +
           writer.reserve(DType::i64,
                          product.windows ? rows + 2 * std::int64_t{tiling.tile.rows} : 0)});
}

}  // namespace

Source source_of(const Kernel& kernel, const MatmulTiling& tiling, const Target& target) {
  constexpr std::int64_t kRowsThatFetchingEquals = 8;
  constexpr int kRowsAhead = 12;
  const bool is_routed = kernel.anchor.value().is_routed();
  AnchorWriter writer(kernel, name_of(tiling),
                      {is_routed ? "routed" : "matmul", tiling.engine->header},
                      lanes_of(kernel, target));
  const auto& [engine, tile, block_rows, block_columns, block_depth, packs_left, choice, streaming,
               sweeps_batch] = tiling;
  const fusion::Anchor& product = writer.anchor();
  const Sym& rows = writer.rows();
  const Sym parts = ceil_div(rows, block_rows) * ceil_div(writer.columns(), block_columns);
  const Sym work =
      max(min(rows, block_rows), streaming == Streaming::off ? 1 : kRowsThatFetchingEquals) *
      block_columns * product.depth;
  if (sweeps_batch) {
    writer.open_tasks(concatenated({Sym::index("part", parts)}, kernel.batch()), parts,
                      ceil_div(AnchorWriter::kWorkPerClaim, max(work, 1)));
  } else {
    writer.open_parts(parts, work);
  }
  write_scratch(writer, tiling);

  const Sym& run = product.windows ? product.windows->run_length : product.depth;
  // A run may have any number of rows.
  const Sym height = is_routed && rows != 1 ? Sym::symbol("any") : rows;
  writer.out().line("using Shape = {};", tile.type(*engine, height, block_rows, run));
  writer.out().line("using Access = {};", operand_access(writer, tiling));
  writer.out().line("const Blocks blocks{{.rows = {}, .columns = {}, .depth = {}}};",
                    index_text(is_routed ? block_rows : even_rows(rows, tiling)), block_columns,
                    block_depth);
  if (is_routed) open_runs(writer, tiling);
  writer.write_problem(
      fmt::format("Product<{}, {}>", operand_dtype(kernel, 0), operand_dtype(kernel, 1)),
      {"a", "b"}, {{"rows", rows}, {"columns", writer.columns()}, {"depth", product.depth}});
  if (is_routed)
    return writer.finish_with_epilogue("matmul_of_run<Shape, Access>(problem, run, blocks");
  write_windows(writer, rows_to_prefetch(kernel, tiling, target));
  write_gatherer(writer, tiling);
  // A tile's rows are a line or two each, which no hardware prefetcher follows.
  const bool looks_ahead = streaming == Streaming::off && !provably_at_most(rows, 4 * tile.rows);
  return writer.finish_with_epilogue("matmul<Shape, Access>(problem, windows, gatherer, blocks",
                                     looks_ahead ? std::max(tile.rows, kRowsAhead) : 0);
}

}  // namespace tilestitch::codegen::cpu
