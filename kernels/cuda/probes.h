// A loop that finds the GPU's limit.
#pragma once

#include "kernels/cuda/tensor_cores.h"

namespace ts {

/// `steps` products of 16 x 16 x 16 in bf16, on each of `Chains` sums that do not wait for each
/// other.
template <int Chains>
TS_INLINE void multiply_add(f32* data, i64 steps) {
  Sums sums[Chains]{};
  const auto factor =
      Factor<bf16, false>::of({{threadIdx.x, threadIdx.x, threadIdx.x, threadIdx.x}});
  for (i64 step = 0; step < steps; ++step) {
#pragma unroll
    for (Sums& sum : sums) sum.add_product(factor, factor);
  }
  f32 total = 0;
#pragma unroll
  for (int i = 0; i < Chains * 8; ++i) total += sums[i / 8].at[i % 8];
  data[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

}  // namespace ts
