#pragma once

#include <cstdint>
#include <vector>

namespace tilestitch {
/// @addtogroup tensors
/// @{

/// Sizes or strides, one for each axis. Strides count elements.
using Sizes = std::vector<std::int64_t>;

/// @}
}  // namespace tilestitch
