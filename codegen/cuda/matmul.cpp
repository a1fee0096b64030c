// The family of matrix products, and of convolutions that read their windows where they lie.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/cuda/product_writer.h"
#include "codegen/family.h"
#include "runtime/engine.h"

namespace tilestitch::codegen::cuda {
namespace {

struct MatmulTiling {
  const Engine* engine = nullptr;
  int block_rows = 0;
  int block_columns = 0;
  int block_depth = 0;
  int worker_rows = 0;  ///< A worker is a warp on tensor cores, and otherwise a thread.
  int worker_columns = 0;
  int stages = 0;  ///< Of the operands, in shared memory.
  int splits = 1;  ///< Of the depth, over blocks.
  int vector = 1;  ///< Of the epilogue.
  int choice = 0;  ///< The engine's place among those that compete.

  int threads() const {
    return block_rows / worker_rows * (block_columns / worker_columns) *
           (engine->has_tiles ? kWarp : 1);
  }

  std::int64_t shared_bytes() const {
    return std::max(bytes_of(engine->left) * stages * block_depth * (block_rows + block_columns),
                    results_bytes(block_rows, block_columns, engine->accumulator));
  }

  /// What a thread needs at least, for its sums and their operands.
  int registers() const {
    constexpr int kStepsAtOnce = 4;  // A thread loads this much of the depth in one access.
    const int sums = worker_rows * worker_columns;
    const int operands = worker_rows + worker_columns;
    if (engine->has_tiles) return sums / kWarp + operands / 2 * engine->parts;
    return sums * (engine->accumulator == DType::f64 ? 2 : 1) + kStepsAtOnce * operands;
  }
};

std::string name_of(const MatmulTiling& it) {
  return fmt::format("block={}x{}x{},worker={}x{},stages={},vector={}{}{}", it.block_rows,
                     it.block_columns, it.block_depth, it.worker_rows, it.worker_columns, it.stages,
                     it.vector, unless_plain("splits", it.splits, 1),
                     unless_plain(kEngineKnob, it.choice, 0));
}

Knobs knobs_of(const MatmulTiling& it) {
  return {{kEngineKnob, it.choice},
          {"block", sides(it.block_rows, it.block_columns)},
          {"worker", sides(it.worker_rows, it.worker_columns)},
          {"block depth", it.block_depth},
          {"stages", it.stages, false},
          {"splits", it.splits, false},
          {"vector", it.vector, false}};
}

// --- Source ---

void write_product(ProductWriter& writer, const MatmulTiling& tiling) {
  const Engine& engine = *tiling.engine;
  const fusion::Anchor& product = writer.anchor();
  const Sym& rows = writer.row().extent();
  const Sym& columns = writer.column().extent();
  writer.open_blocks(ceil_div(rows, tiling.block_rows) * ceil_div(columns, tiling.block_columns),
                     tiling.splits, tiling.threads(), tiling.shared_bytes());
  const bool is_integer = !is_float(product.dtype);
  // In shared memory each operand keeps the order that it has in global memory. But ldmatrix cannot
  // transpose bytes.
  const auto is_transposed = [&](int operand) {
    return !is_integer && product.operands[operand].row_stride == 1 &&
           product.operands[operand].column_stride != 1;
  };
  const auto panel = [&](int outer, int part, bool along_depth) {
    return fmt::format("Panel<{}, {}, {}, {}, {}>", engine.left, outer, part, tiling.block_depth,
                       along_depth);
  };
  const std::string right =
      is_integer ? fmt::format("PackedPanel<{}, {}, {}, {}>", writer.format_text(),
                               tiling.block_columns, tiling.worker_columns, tiling.block_depth)
                 : panel(tiling.block_columns, tiling.worker_columns, is_transposed(1));
  writer.out().line("using Engine = {}<{}, {}>;", engine.name,
                    panel(tiling.block_rows, tiling.worker_rows, !is_transposed(0)), right);
  writer.write_source("a", 0, engine.left, {rows, product.depth}, is_transposed(0));
  if (reads_panels(writer.kernel())) {
    writer.write_panels("b");
  } else {
    writer.write_source("b", 1, engine.left, {product.depth, columns}, is_transposed(1));
  }

  const int vector = fitting_vector(columns, tiling.vector);
  writer.write_results(fmt::format("matmul<Engine, {}, {}, {}>({}, a, b, part, split",
                                   tiling.stages, tiling.splits, vector, writer.size_text()),
                       tiling.splits, vector);
}

Source source_of(const Kernel& kernel, const MatmulTiling& tiling, const Target& /*target*/) {
  const bool decodes = kernel.anchor.value().format.code_bits != 0;
  ProductWriter writer(kernel, name_of(tiling), decodes ? "scaled_codes" : tiling.engine->header);
  write_product(writer, tiling);
  return writer.finish();
}

// --- Cost ---

double tiles_of(const Problem& problem, const MatmulTiling& tiling) {
  return parts(real(problem.outer_extent(-2)), tiling.block_rows) *
         parts(real(problem.outer_extent(-1)), tiling.block_columns);
}

double cycles_of(const Problem& problem, const MatmulTiling& tiling) {
  const Engine& engine = *tiling.engine;
  const double element = real(bytes_of(engine.left));
  const double results = real(tiling.block_rows) * tiling.block_columns;
  // Without tensor cores, threads that read the same element get it at once, which halves the
  // reads.
  const double reads = results * (1.0 / tiling.worker_rows + 1.0 / tiling.worker_columns) *
                       element / (engine.has_tiles ? 1 : 2);
  // Each warp decodes the nibbles that it reads. Other codes are decoded once for the block.
  const double decoded =
      problem.anchor().format.has_nibbles ? results / tiling.worker_rows : tiling.block_columns;
  const MainLoop loop{
      .tiles = tiles_of(problem, tiling),
      .splits = tiling.splits,
      .threads = tiling.threads(),
      .registers = tiling.registers(),
      .shared_bytes = tiling.shared_bytes(),
      .steps = parts(real(problem.typical(problem.anchor().depth)), tiling.block_depth),
      .busy = tiling.block_depth *
              overlapped(results / engine.rate + decoded * cycles_to_decode(problem.kernel()),
                         reads / kSharedBytes),
      .bytes = tiling.block_depth * (element * tiling.block_rows +
                                     bytes_of_weight(problem.kernel()) * tiling.block_columns),
      .stages = tiling.stages,
      .results = results,
      .vector = tiling.vector};
  return with_traffic(problem, main_loop_cycles(problem, loop));
}

// --- Space ---

/// The rows and columns of a block, and those of each of its workers.
std::vector<std::array<int, 4>> block_shapes(const Engine& engine) {
  if (engine.has_tiles) {
    return {{128, 256, 64, 64}, {256, 128, 64, 64}, {128, 128, 64, 64}, {128, 128, 64, 32},
            {128, 64, 64, 32},  {64, 128, 32, 64},  {128, 64, 32, 32},  {64, 64, 32, 32},
            {128, 32, 32, 32},  {32, 128, 32, 32},  {64, 32, 16, 32},   {32, 64, 16, 32},
            {32, 32, 16, 16},   {16, 128, 16, 32},  {16, 64, 16, 16},   {64, 16, 16, 16},
            {16, 32, 16, 16}};
  }
  return {{128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {128, 64, 8, 4},
          {64, 64, 8, 4},   {64, 64, 4, 4},  {64, 32, 4, 4},  {32, 64, 4, 4},
          {32, 32, 4, 4},   {16, 64, 4, 4},  {64, 16, 4, 4}};
}

void add_pipelines(const Problem& problem, MatmulTiling tiling, std::vector<Config>& space) {
  const Kernel& kernel = problem.kernel();
  const double blocks = problem.points(kernel.batch()) * tiles_of(problem, tiling);
  const std::int64_t steps = ceil_div(problem.typical(problem.anchor().depth), tiling.block_depth);
  const std::set<int> vectors = fitting_vectors({kernel.column().extent()}, {4, 8});
  for (const int stages : {3, 2, 4, 5}) {
    tiling.stages = stages;
    if (tiling.shared_bytes() > problem.target.shared_bytes) continue;
    for (const int splits : splits_for(problem, blocks, steps)) {
      tiling.splits = splits;
      for (const int vector : vectors) {
        tiling.vector = vector;
        space.emplace_back(tiling);
      }
    }
  }
}

/// Tensor cores are eight times as fast or more, so no other engine is worth a measurement. Three
/// products of TF32 are the exception, since only some GPUs gain by those.
std::vector<const Engine*> competing_engines(const Problem& problem) {
  const DType dtype = operand_dtype(problem.kernel(), 0);
  std::vector engines{engines_for(problem.target, dtype, dtype).front()};
  if (problem.anchor().format.parts > 1)
    std::ranges::copy(engines_for(problem.target, dtype, dtype, 2), std::back_inserter(engines));
  return engines;
}

std::vector<Config> matmul_space(const Problem& problem) {
  std::vector<Config> space;
  int choice = 0;
  for (const Engine* engine : competing_engines(problem)) {
    for (const auto [rows, columns, worker_rows, worker_columns] : block_shapes(*engine)) {
      if (!is_float(engine->left) && worker_columns < kPanelColumns) continue;
      for (const int depth_bytes : {64, engine->has_tiles ? 128 : 32}) {
        const int depth = depth_bytes / static_cast<int>(bytes_of(engine->left));
        MatmulTiling tiling{engine, rows, columns, depth, worker_rows, worker_columns};
        tiling.choice = choice;
        if (tiling.registers() <= kMostRegisters) add_pipelines(problem, tiling, space);
      }
    }
    ++choice;
  }
  return space;
}

bool can_tile(const Problem& problem) {
  return (is_anchored_on(problem.kernel(), ir::Op::matmul) || reads_panels(problem.kernel())) &&
         !problem.anchor().is_routed();
}

}  // namespace

extern constexpr Family kMatmul{can_tile, matmul_space};

}  // namespace tilestitch::codegen::cuda
