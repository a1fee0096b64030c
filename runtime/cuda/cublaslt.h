#pragma once

#include <span>

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/work.h"

namespace tilestitch::cuda {

/// From dlopen(), or null. It is large, so only those who need it ask.
void* cublaslt_library();
inline bool has_cublaslt() { return cublaslt_library() != nullptr; }

/// Queues the product, unless the library has no algorithm for it. The GPU's context is current.
[[nodiscard]] bool multiply(Handle stream, Device device,
                            const LibraryProduct<std::int64_t>& product,
                            std::span<void* const> buffers, char* scratch);

}  // namespace tilestitch::cuda
