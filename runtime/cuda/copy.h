#pragma once

#include <string>

#include "tilestitch/tensor.h"

namespace tilestitch::cuda {

/// copy_elements(), where one side or both are on a GPU. It is queued on the current stream. When
/// it returns, a side that is on the host has been read or written.
void copy(const Tensor& from, const Tensor& to);

/// Its kernel for elements of this size. The driver compiles it, so a warmed program needs no
/// NVRTC.
std::string strided_copy_ptx(std::int64_t bytes);

}  // namespace tilestitch::cuda
