#include "codegen/emit_cpu.h"

#include "codegen/cpu_function.h"

namespace tilestitch::codegen {

using fusion::Kernel;

int lanes_of(const Kernel& kernel, const Target& target) {
  return target.lanes(bytes_of(kernel.anchor ? kernel.anchor->dtype : DType::f32));
}

CpuSource emit_cpu(const Kernel& kernel, const Config& config, const Target& target) {
  const int lanes = lanes_of(kernel, target);
  const auto* loops = std::get_if<LoopConfig>(&config);
  return loops != nullptr ? emit_loops(kernel, *loops, lanes)
                          : emit_anchored(kernel, config, lanes);
}

}  // namespace tilestitch::codegen
