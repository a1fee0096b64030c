// cuTensorMapEncodeTiled, with the requirements that cuda.h lists.
#include <cstring>

#include "device/tensor_map.h"
#include "driver/call.h"

using namespace simulator;

namespace {

u64 bytes_of_element(CUtensorMapDataType type) {
  constexpr std::array<u8, 13> kBytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  require(size_t(type) < kBytes.size(), "the type is unknown, or packed and not simulated");
  return kBytes[type];
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return call(__func__, [&] {
    current_gpu();
    require(machine().arch >= 90, "tensor maps need sm_90", CUDA_ERROR_NOT_SUPPORTED);
    require(encoded != nullptr && reinterpret_cast<u64>(encoded) % 64 == 0,
            "the map must be aligned to 64 bytes");
    require(rank >= 1 && rank <= TensorMap::kMostAxes, "the rank must be from 1 to 5");
    require(address != nullptr && reinterpret_cast<u64>(address) % 16 == 0,
            "the tensor must be aligned to 16 bytes");
    require(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "the L2 promotion is unknown");
    require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
                fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            "that interleaving, swizzle or fill is not simulated", CUDA_ERROR_NOT_SUPPORTED);

    TensorMap map = {.address = reinterpret_cast<u64>(address),
                     .rank = u16(rank),
                     .swizzle_bytes = u16(16 << swizzle)};
    for (u32 i = 0; i < rank; ++i) {
      require(extents[i] >= 1 && extents[i] <= u64{1} << 32, "an extent must be from 1 to 2^32");
      require(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < u64{1} << 40),
              "a stride must be a multiple of 16 bytes, and below 2^40");
      require(box[i] >= 1 && box[i] <= 256, "a side of the box must be from 1 to 256");
      require(steps[i] >= 1 && steps[i] <= 8, "an element stride must be from 1 to 8");
      require(i == 0 || steps[i] == 1, "element strides are not simulated",
              CUDA_ERROR_NOT_SUPPORTED);
      map.extents[i] = extents[i];
      map.strides[i] = i == 0 ? bytes_of_element(type) : strides[i - 1];
      map.box[i] = u16(box[i]);
    }
    const u64 line_bytes = box[0] * map.strides[0];
    require(line_bytes % 16 == 0, "a line of the box must be a multiple of 16 bytes");
    if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
      require(line_bytes <= map.swizzle_bytes, "a line of the box must fit the swizzle's span");
      require(line_bytes == map.swizzle_bytes, "lines below the swizzle's span are not simulated",
              CUDA_ERROR_NOT_SUPPORTED);
    }
    *encoded = {};
    std::memcpy(encoded, &map, sizeof map);
  });
}
