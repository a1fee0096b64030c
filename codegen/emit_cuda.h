#pragma once

#include <string>

#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen {

/// CUDA source in which a block of `threads` threads, a multiple of 32, computes each row.
///
/// It covers elementwise and reduction kernels whose local buffers have constant sizes. Anything
/// else throws UserError with the reason. There is no runtime that launches the result.
std::string emit_cuda(const fusion::Kernel& kernel, int threads);

}  // namespace tilestitch::codegen
