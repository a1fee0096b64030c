#pragma once

#include "tilestitch/tensor.h"

namespace tilestitch::cuda {

/// copy_elements(), where one side or both are on a GPU. It is queued on the current stream. When
/// it returns, a side that is on the host has been read or written.
void copy(const Tensor& from, const Tensor& to);

}  // namespace tilestitch::cuda
