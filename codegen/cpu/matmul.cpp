// The family of cache-tiled matrix products, and of convolutions that read their windows in place.

#include <algorithm>
#include <numeric>

#include "base/number.h"
#include "codegen/cpu/anchor_writer.h"
#include "codegen/cpu/cost_model.h"
#include "codegen/cpu/tiles.h"
#include "codegen/family.h"
#include "runtime/engine.h"
#include "runtime/memory.h"

namespace tilestitch::codegen::cpu {
namespace {

struct MatmulTiling {
  const Engine* engine = nullptr;
  RegisterTile tile;
  std::int64_t block_rows = 1;     ///< One task's block of the result.
  std::int64_t block_columns = 1;  ///< A multiple of the register tile's width.
  std::int64_t block_depth = 1;
  bool packs_left = false;
  /// Its place among the engines that the product has a choice of.
  int choice = 0;
};

std::string name_of(const MatmulTiling& it) {
  return fmt::format("tile={}x{},block={}x{}x{}{}{}", it.tile.rows, it.tile.vectors, it.block_rows,
                     it.block_columns, it.block_depth, it.packs_left ? ",packed" : "",
                     it.choice == 0 && is_float(it.engine->left) && !it.engine->has_tiles
                         ? ""
                         : fmt::format(",engine={}", it.engine->name));
}

Knobs knobs_of(const MatmulTiling& it) {
  return {{kEngineKnob, it.choice},        {"tile", sides(it.tile.rows, it.tile.vectors)},
          {"block rows", it.block_rows},   {"block columns", it.block_columns},
          {"block depth", it.block_depth}, {"packs left", it.packs_left ? 1 : 0}};
}

/// The columns of a panel of frozen weights, or 0 if the kernel packs the right operand itself.
std::int64_t packed_width_of(const fusion::Anchor& product) {
  return product.op == ir::Op::packed_matmul ? product.operands[1].row_stride.constant() : 0;
}

/// Of that many elements of the right operand, in memory.
double right_bytes(const Kernel& kernel, double count) {
  const ir::ProductFormat& format = kernel.anchor.value().format;
  const double each = packed_width_of(kernel.anchor.value()) > 0
                          ? real(format.elements()) / real(format.rows())
                          : 1;
  return count * each * real(bytes_of(operand_dtype(kernel, 1)));
}

/// The rows that share a right operand. Routes are taken to be sorted, and evenly spread.
std::int64_t rows_together(const Problem& problem) {
  const fusion::Anchor& product = problem.anchor();
  const bool has_runs = product.is_routed() && product.operands[2].row_stride != 0;
  return ceil_div(problem.outer_extent(-2), has_runs ? product.route.extent().constant() : 1);
}

// --- Source ---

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
  const std::int64_t tiles =
      ceil_div(height.is_constant() ? height.constant() : tiling.block_rows, tiling.tile.rows);
  // A row that is not packed may straddle one more line of the cache.
  const std::int64_t row_bytes =
      static_cast<std::int64_t>(right_bytes(writer.kernel(), real(width))) +
      (packed_width > 0 ? 0 : kAlignment);
  const std::int64_t step_bytes =
      row_bytes * tiling.tile.unroll(*tiling.engine) * tiling.engine->terms;
  // The CPU follows the streams of several panels by itself.
  const bool spans_panels = packed_width > 0 && width > packed_width;
  const std::int64_t prefetches =
      spans_panels ? 0 : ceil_div(step_bytes, kAlignment * std::max<std::int64_t>(tiles, 1));
  const Sym& columns = writer.columns();
  const std::int64_t last = columns.is_constant() ? ceil_div(columns.constant() % width, lanes) : 0;
  const bool narrows = !tiling.engine->has_tiles && last > 0 &&
                       (tiling.tile.vectors - last) * lanes * kLeastSaving >= columns.constant();
  const ir::ProductFormat& format = writer.anchor().format;
  const std::string codes =
      format.has_nibbles      ? fmt::format(", Nibbles<{}>", tiling.tile.decodes_nibbles)
      : format.code_bits != 0 ? fmt::format(", ScaledCodes<{}>", format.code_bits)
                              : "";
  return fmt::format("OperandAccess<{}, {}, {}, {}{}>", packed_width, tiling.packs_left, prefetches,
                     narrows ? last : 0, codes);
}

void write_windows(AnchorWriter& writer) {
  Writer& out = writer.out();
  const auto& windows = writer.anchor().windows;
  if (!windows) return out.line("const NoWindows windows;");
  out.open("const Windows windows", "};");
  out.line("{},", index_text(windows->run_length));
  for (const auto& [variable, offset] : {std::pair(writer.kernel().row(), windows->row_offset),
                                         std::pair(windows->run, windows->run_offset)}) {
    out.line("[&](i64 {}) -> i64 {{ return {}; }},", variable_name(variable), index_text(offset));
  }
  out.close();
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
       ".left.offsets = " + writer.reserve(DType::i64, product.windows ? rows : 0)});
}

Source source_of(const Kernel& kernel, const MatmulTiling& tiling, const Target& target) {
  const bool is_routed = kernel.anchor.value().is_routed();
  AnchorWriter writer(kernel, name_of(tiling),
                      {is_routed ? "routed" : "matmul", tiling.engine->header},
                      lanes_of(kernel, target));
  const auto& [engine, tile, block_rows, block_columns, block_depth, packs_left, choice] = tiling;
  const fusion::Anchor& product = writer.anchor();
  const Sym& rows = writer.rows();
  writer.open_parts(ceil_div(rows, block_rows) * ceil_div(writer.columns(), block_columns),
                    min(rows, block_rows) * block_columns * product.depth);
  write_scratch(writer, tiling);

  const Sym& run = product.windows ? product.windows->run_length : product.depth;
  // A run may have any number of rows.
  const Sym height = is_routed && rows != 1 ? Sym::symbol("any") : rows;
  writer.out().line("using Shape = {};", tile.type(*engine, height, block_rows, run));
  writer.out().line("using Access = {};", operand_access(writer, tiling));
  writer.out().line("const Blocks blocks{{.rows = {}, .columns = {}, .depth = {}}};", block_rows,
                    block_columns, block_depth);
  if (is_routed) open_runs(writer, tiling);
  writer.write_problem(
      fmt::format("Product<{}, {}>", operand_dtype(kernel, 0), operand_dtype(kernel, 1)),
      {"a", "b"}, {{"rows", rows}, {"columns", writer.columns()}, {"depth", product.depth}});
  if (is_routed)
    return writer.finish_with_epilogue("matmul_of_run<Shape, Access>(problem, run, blocks");
  write_windows(writer);
  return writer.finish_with_epilogue("matmul<Shape, Access>(problem, windows, blocks");
}

// --- Cost ---

/// The factor by which reading the left operand where it lies slows a register tile.
double left_penalty(const Problem& problem, const MatmulTiling& tiling) {
  // Addresses that are a multiple of this apart compete for the ways of one set of the first cache.
  constexpr std::int64_t kSetPeriod = 4096;
  constexpr double kWays = 8;
  constexpr double kCrowdedSet = 1.01;
  constexpr double kThrashedSet = 3;
  // Each row of windows keeps its address in a register, or else reloads it.
  constexpr int kAddressRegisters = 8;
  constexpr double kReloadedAddresses = 1.1;
  // Steps along the depth that are further apart than this get no help from the prefetcher.
  constexpr std::int64_t kLongestFollowedStride = 256;
  constexpr double kUnfollowed = 1.2;
  constexpr double kUnfollowedInFewSets = 1.6;

  const fusion::Anchor& anchor = problem.anchor();
  if (anchor.windows) return tiling.tile.rows > kAddressRegisters ? kReloadedAddresses : 1;
  const std::int64_t element = bytes_of(operand_dtype(problem.kernel(), 0));
  const std::int64_t down = problem.typical(anchor.operands[0].row_stride) * element;
  const std::int64_t along = problem.typical(anchor.operands[0].column_stride) * element;
  if (along > kLongestFollowedStride)
    return along % (kSetPeriod / 4) == 0 ? kUnfollowedInFewSets : kUnfollowed;
  const double rivals = tiling.tile.rows * real(std::gcd(down, kSetPeriod)) / kSetPeriod;
  if (down == 0 || rivals < kWays / 2) return 1;
  return rivals < kWays ? kCrowdedSet : kThrashedSet;
}

/// Memory is fastest for a few long streams.
double share_of_bandwidth(const Problem& problem, const MatmulTiling& tiling) {
  constexpr std::int64_t kMostStreams = 32;
  constexpr double kColumnsToStart = 32;  // A stream is this far along before it is prefetched.
  const double width = tiling.tile.vectors * problem.lanes();
  if (const std::int64_t packed_width = packed_width_of(problem.anchor()); packed_width > 0)
    return 1 - kOneStreamLoss / blocks(width, real(packed_width));
  const auto& right = problem.anchor().operands[1];
  const double run = tiling.block_depth <= kMostStreams ? real(tiling.block_columns) : width;
  const bool is_cut = right.column_stride == 1 && run < real(problem.typical(right.row_stride));
  return (1 - kOneStreamLoss) * (is_cut ? run / (run + kColumnsToStart) : 1);
}

double cycles_of(const Problem& problem, const MatmulTiling& tiling) {
  constexpr double kUsableL1 = 0.75;
  constexpr double kUsableL2 = 0.75;
  constexpr double kPanelsInL2 = 3;  // The last, this one and the prefetched one.
  const Kernel& kernel = problem.kernel();
  const fusion::Anchor& anchor = problem.anchor();
  const int vectors = tiling.tile.vectors;
  const int terms = tiling.engine->terms;
  const double element = real(bytes_of(anchor.dtype));
  const double m = real(rows_together(problem));
  const double n = real(problem.outer_extent(-1));
  const double k = std::max(real(problem.typical(anchor.depth)) / terms, 1.0);  // In lanes.
  const double width = vectors * problem.lanes();
  const double row_blocks = blocks(m, real(tiling.block_rows));
  const double column_blocks = blocks(n, real(tiling.block_columns));
  const double slabs = blocks(k * terms, real(tiling.block_depth));
  const double rows = std::min(m, real(tiling.block_rows));
  const double depth = k / slabs;
  const double panels = blocks(n, width);

  // The arithmetic. A last panel that is partly empty saves half of what it could.
  const double filled = (blocks(n, problem.lanes()) / vectors + panels) / 2;
  const double pieces = anchor.windows && !tiling.packs_left
                            ? blocks(depth * terms, real(anchor.windows->run_length.constant()))
                            : 1;
  const auto panel = [&](double height) {
    return pieces * panel_cycles(*tiling.engine, tiling.tile, height, depth / pieces);
  };
  double cycles =
      filled * slabs * ((row_blocks - 1) * panel(rows) + panel(m - (row_blocks - 1) * rows));

  // Packing. Nothing prefetches the left operand, so its vectors take twice as long.
  if (tiling.packs_left) {
    cycles += column_blocks * m * k / problem.lanes() * 2 * kCyclesPerPackedVector;
  } else {
    cycles *= left_penalty(problem, tiling);
  }
  if (anchor.op == ir::Op::matmul)
    cycles += row_blocks * panels * k * vectors * kCyclesPerPackedVector;
  if (tiling.tile.decodes_nibbles) {
    cycles += row_blocks * panels * k * vectors * kCyclesPerPackedVector / 4;
  } else if (anchor.format.is_encoded()) {
    const bool stays_in_l1 = depth * width * terms * real(bytes_of(tiling.engine->right)) <=
                             kUsableL1 * real(problem.target.l1_bytes);
    cycles += row_blocks * panels * k * vectors * kCyclesPerPackedVector / (stays_in_l1 ? 2 : 1);
  }

  // Each block of rows fetches the whole right operand, beside the arithmetic.
  const double rate = problem.inputs_are_cold ? kMemoryBytesPerCycle : kL3BytesPerCycle;
  const double fetching = right_bytes(kernel, row_blocks * n * k * terms) / rate;
  cycles = std::max(cycles, fetching / share_of_bandwidth(problem, tiling)) + kExposed * fetching;

  // The left operand is read again for each panel, from L2 if it has stayed there. The arithmetic
  // hides half of each trip to L3.
  const double l2 = kUsableL2 * real(problem.target.l2_bytes) / element;
  const double beside =
      kPanelsInL2 * width * depth + (slabs > 1 ? rows * real(tiling.block_columns) : 0);
  const double trips = rows * k + beside < l2       ? std::max(problem.threads / row_blocks, 1.0)
                       : rows * depth + beside < l2 ? column_blocks
                                                    : panels;
  cycles += m * k * element * (trips / kL3BytesPerCycle / 2 + kExposed * panels / kL2BytesPerCycle);

  cycles += m * n / problem.lanes() * vector_cycles(problem, kernel.stages[0], kernel.column());
  const double batch = problem.points(kernel.outer) / (m * n);
  return in_parallel(problem, batch * cycles, batch * row_blocks * column_blocks);
}

// --- Space ---

/// With so few rows a product waits for memory, which delivers several panels at once faster.
std::vector<RegisterTile> tiles_over_panels(const Problem& problem, std::int64_t panel_width) {
  const std::int64_t rows = problem.outer_extent(-2);
  const int most_sums = problem.target.vector_registers * 3 / 4;  // The others hold operands.
  const Sym panels = ceil_div(problem.kernel().column().extent(), panel_width);
  std::vector<RegisterTile> tiles;
  for (const int group : {2, 3, 4, 6}) {
    const int vectors = group * static_cast<int>(panel_width) / problem.lanes();
    if (mod(panels, group) == 0 && rows * vectors <= most_sums)
      tiles.push_back({static_cast<int>(rows), vectors});
  }
  return tiles;
}

std::vector<RegisterTile> matmul_tiles(const Problem& problem, const Engine& engine) {
  std::vector<RegisterTile> tiles =
      register_tiles(problem.target, engine, problem.outer_extent(-2));
  if (engine.has_tiles) return tiles;
  const Sym& rows = problem.kernel().row().extent();
  // Only whole tiles are unrolled, so none is taller than the product.
  for (RegisterTile& it : tiles) {
    if (rows.is_constant() && rows.constant() < it.rows)
      it.rows = static_cast<int>(problem.outer_extent(-2));
  }
  tiles.erase(std::ranges::unique(tiles).begin(), tiles.end());
  const std::int64_t panel_width = packed_width_of(problem.anchor());
  if (panel_width == 0) return tiles;
  // Codes are decoded a whole panel at a time.
  const bool is_encoded = problem.anchor().format.is_encoded();
  std::erase_if(tiles, [&](RegisterTile it) {
    const std::int64_t width = std::int64_t{it.vectors} * problem.lanes();
    return is_encoded ? width != panel_width : panel_width % width != 0;
  });
  constexpr std::int64_t kMostRowsToDecodeFor = 3;
  for (RegisterTile& it : tiles)
    it.decodes_nibbles = problem.anchor().format.has_nibbles && !problem.anchor().windows &&
                         provably_at_most(rows, kMostRowsToDecodeFor);
  if (rows.is_constant() && !is_encoded) {
    std::ranges::copy(tiles_over_panels(problem, panel_width), std::back_inserter(tiles));
  }
  return tiles;
}

/// In lanes, each of which holds the engine's terms.
std::set<std::int64_t> block_steps(const Problem& problem, const Engine& engine) {
  constexpr std::int64_t kStepMultiple = 16;  // Of any unrolling, and of any vector.
  constexpr std::int64_t kFewRows = 16;
  const fusion::Anchor& anchor = problem.anchor();
  auto steps = even_blocks(floor_div(anchor.depth, engine.terms), problem,
                           std::max(kStepMultiple, anchor.format.rows() / engine.terms),
                           {128, 256, 384, 512, 768, 1024, 1536});
  // A product of few rows waits for memory. A shallow slab of a row-major operand is a few streams.
  if (anchor.op == ir::Op::matmul && anchor.operands[1].column_stride == 1 &&
      problem.outer_extent(-2) <= kFewRows) {
    steps.insert(kStepMultiple);
  }
  return steps;
}

void add_tilings(const Problem& problem, const Engine& engine, int choice, RegisterTile tile,
                 std::vector<Config>& space) {
  constexpr std::int64_t kFewestPanelsToPackFor = 4;
  const fusion::Anchor& anchor = problem.anchor();
  const std::int64_t width = std::int64_t{tile.vectors} * problem.lanes();
  // The copy widens the left operand, or splits it, or puts the terms of a lane side by side, or
  // spaces the rows of a tile evenly.
  const bool must_pack = engine.left != operand_dtype(problem.kernel(), 0) || engine.parts > 1 ||
                         (engine.has_tiles && anchor.windows) ||
                         (engine.terms > 1 && anchor.operands[0].column_stride != 1);
  const std::set<std::int64_t> steps = block_steps(problem, engine);
  std::set<std::int64_t> widths{width};
  widths.merge(even_blocks(problem.outer_extent(-1), problem, width,
                           {32, 48, 64, 96, 128, 192, 256, 384, 768}));
  for (const std::int64_t rows :
       even_blocks(problem.kernel().row().extent(), problem, tile.rows, {32, 64, 128, 256, 512})) {
    for (const std::int64_t columns : widths) {
      const bool may_pack = !anchor.windows && columns >= kFewestPanelsToPackFor * width;
      for (const std::int64_t count : steps) {
        const std::int64_t depth = count * engine.terms;
        if (!must_pack)
          space.emplace_back(MatmulTiling{&engine, tile, rows, columns, depth, false, choice});
        if (must_pack || may_pack)
          space.emplace_back(MatmulTiling{&engine, tile, rows, columns, depth, true, choice});
      }
    }
  }
}

/// Instructions for 16-bit floats are not faster on every CPU that has them, so those for the
/// widened operands compete.
std::vector<const Engine*> engines_of(const Problem& problem) {
  const fusion::Anchor& anchor = problem.anchor();
  const DType left = operand_dtype(problem.kernel(), 0);
  const std::int64_t parts = anchor.format.parts;
  const DType right = anchor.format.has_nibbles ? DType::i8
                      : parts > 1 || anchor.format.code_bits != 0
                          ? left
                          : operand_dtype(problem.kernel(), 1);
  std::vector<const Engine*> engines =
      engines_for(problem.target, left, right, static_cast<int>(parts));
  if (parts > 1)
    std::ranges::copy(engines_for(problem.target, left, right), std::back_inserter(engines));
  if (is_half(left) && !anchor.windows)
    std::ranges::copy(engines_for(problem.target, math_type(left), right),
                      std::back_inserter(engines));
  if (anchor.op == ir::Op::packed_matmul) {
    std::erase_if(engines, [&](const Engine* it) {
      return it->terms != anchor.format.terms ||
             (it->has_tiles && packed_width_of(anchor) % it->panel_columns(problem.target) != 0);
    });
  }
  return engines;
}

std::vector<Config> matmul_space(const Problem& problem) {
  std::vector<Config> space;
  for (int choice = 0; const Engine* engine : engines_of(problem)) {
    for (const RegisterTile tile : matmul_tiles(problem, *engine))
      add_tilings(problem, *engine, choice, tile, space);
    ++choice;
  }
  return space;
}

bool is_product(const Problem& problem) {
  return is_anchored_on(problem.kernel(), ir::Op::matmul) ||
         is_anchored_on(problem.kernel(), ir::Op::packed_matmul);
}

}  // namespace

extern constexpr Family kMatmul{is_product, matmul_space};

}  // namespace tilestitch::codegen::cpu
