#include "codegen/emit.h"

#include "codegen/cpu/function_writer.h"
#include "codegen/cuda/module_writer.h"

namespace tilestitch::codegen {

Source emit(const Kernel& kernel, const Config& config, const Target& target) {
  if (const auto* it = std::get_if<GpuLoopConfig>(&config)) return emit_gpu(kernel, *it, target);
  if (const auto* it = std::get_if<GpuMatmulConfig>(&config)) return emit_gpu(kernel, *it, target);
  if (const auto* it = std::get_if<GpuAttentionConfig>(&config)) return emit_gpu(kernel, *it);
  const int lanes = lanes_of(kernel, target);
  if (const auto* it = std::get_if<LoopConfig>(&config)) return emit_loops(kernel, *it, lanes);
  return emit_anchored(kernel, config, lanes);
}

}  // namespace tilestitch::codegen
