#pragma once

#include <array>
#include <cstdint>

#include "runtime/cuda/work.h"

namespace tilestitch::cuda {

/// A CUtensorMap, which a kernel takes by value. So a CUDA graph keeps a copy of its own.
struct alignas(128) EncodedMap {
  std::array<std::uint64_t, 16> words{};
};

/// `buffer` is the address of the map's buffer. The GPU's context must be current.
EncodedMap encode(const TensorMap<std::int64_t>& map, void* buffer);

}  // namespace tilestitch::cuda
