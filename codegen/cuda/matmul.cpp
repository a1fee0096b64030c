// Matrix products, and convolutions that read their windows where they lie.
#include "base/number.h"
#include "codegen/cuda/anchor_writer.h"

namespace tilestitch::codegen {
namespace {

void write_product(GpuAnchorWriter& writer, const GpuMatmulConfig& config, const Engine& engine) {
  const fusion::Anchor& product = writer.anchor();
  const Sym& rows = writer.row().extent();
  const Sym& columns = writer.column().extent();
  writer.open_blocks(ceil_div(rows, config.block_rows) * ceil_div(columns, config.block_columns),
                     config.splits, threads_of(config, engine), shared_bytes_of(config, engine));
  // In shared memory each operand keeps the order that it has in global memory.
  const auto is_turned = [&](int operand) {
    return product.operands[operand].row_stride == 1 &&
           product.operands[operand].column_stride != 1;
  };
  const auto panel = [&](int outer, int part, bool along_depth) {
    return fmt::format("Panel<{}, {}, {}, {}, {}>", engine.dtype, outer, part, config.block_depth,
                       along_depth);
  };
  writer.out().line("using Engine = {}<{}, {}>;",
                    engine.has_tensor_cores ? "OnTensorCores" : "OnThreads",
                    panel(config.block_rows, config.worker_rows, !is_turned(0)),
                    panel(config.block_columns, config.worker_columns, is_turned(1)));
  writer.write_source("a", 0, engine.dtype, {rows, product.depth}, is_turned(0));
  writer.write_source("b", 1, engine.dtype, {product.depth, columns}, is_turned(1));

  const int vector = fitting_vector(columns, config.vector);
  const std::string call = fmt::format(
      "matmul<Engine, {}, {}, {}>({{{}, {}, {}}}, a, b, part, split", config.stages, config.splits,
      vector, index_text(rows), index_text(columns), index_text(product.depth));
  if (config.splits == 1) return writer.write_epilogue(call, vector);
  const GpuAnchorWriter::Slabs slabs = writer.reserve_slabs(config.splits, columns);
  writer.write_to_slabs(call, vector, slabs);
  writer.write_second_pass(vector, [&](int taken) {
    return fmt::format("sum_of_slabs<{}, {}>({} + {}, {})", config.splits, taken, slabs.first,
                       variable_name(writer.column()), slabs.apart);
  });
}

}  // namespace

Engine engine_of(const Kernel& kernel, const Target& target) {
  const DType left = operand_dtype(kernel, 0);
  if (is_half(left) && left == operand_dtype(kernel, 1)) return {left, true};
  const DType dtype = kernel.anchor.value().dtype;
  return {dtype, dtype == DType::f32 && target.has("+tf32")};
}

int threads_of(const GpuMatmulConfig& config, const Engine& engine) {
  return config.block_rows / config.worker_rows * (config.block_columns / config.worker_columns) *
         (engine.has_tensor_cores ? kWarp : 1);
}

std::int64_t shared_bytes_of(const GpuMatmulConfig& config, const Engine& engine) {
  return std::max(bytes_of(engine.dtype) * config.stages * config.block_depth *
                      (config.block_rows + config.block_columns),
                  results_bytes(config.block_rows, config.block_columns, math_type(engine.dtype)));
}

Source emit_gpu(const Kernel& kernel, const GpuMatmulConfig& config, const Target& target) {
  GpuAnchorWriter writer(kernel, config, "matmul");
  config.by_library ? write_library_product(writer, config.vector, target)
                    : write_product(writer, config, engine_of(kernel, target));
  return writer.finish();
}

}  // namespace tilestitch::codegen
