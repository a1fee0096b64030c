#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "runtime/launch.h"

namespace tilestitch::cuda {

/// A kernel's cubin, loaded on one GPU.
struct Module {
  Owned handle;
  std::vector<Handle> functions;  ///< By grid.
};

LoadedKernel load_module(Device device, const std::string& cubin, const Work<Sym>& work);

/// Where a launch reports a fault. kernels/cuda/ops.h has the kernels' side of it.
struct Faults {
  Fault* record = nullptr;  ///< On the GPU. Null if nobody will look.
  std::int64_t launch = 0;  ///< It does nothing if an earlier one has left a fault there.
};

/// Queues all of a kernel's work.
void launch(Handle stream, Device device, const LoadedKernel& kernel,
            const Work<std::int64_t>& work, std::span<void* const> buffers,
            const std::vector<std::int64_t>& sizes, char* scratch, Faults faults = {});

}  // namespace tilestitch::cuda
