#include "ptx/async_proxy.h"

namespace simulator {

void Knowledge::learn(const Knowledge& other) {
  raise_to(accesses, other.accesses);
  raise_to(fenced, other.fenced);
  raise_to(products, other.products);
  raise_to(phases, other.phases);
}

void AsyncProxy::reset(size_t bytes, size_t warps) {
  warps_ = warps;
  copies_.assign(bytes / kChunkBytes + 1, {});
  products_.assign(copies_.size() * warps, 0);
}

void AsyncProxy::check_readable(u32 offset, u32 size, u32 address, const Knowledge& known) const {
  for (u32 chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + size; ++chunk) {
    if (known.phases[copies_[chunk].barrier] >= copies_[chunk].number) continue;
    fail(CUDA_ERROR_LAUNCH_FAILED, "shared memory at ", hex(address),
         " is touched while a bulk copy to it may be in flight");
  }
}

void AsyncProxy::check_writable(u32 offset, u32 size, u32 address, const Knowledge& known) const {
  check_readable(offset, size, address, known);
  for (u32 chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + size; ++chunk) {
    for (size_t warp = 0; warp < warps_; ++warp) {
      if (known.products[warp] >= products_[chunk * warps_ + warp]) continue;
      fail(CUDA_ERROR_LAUNCH_FAILED, "shared memory at ", hex(address),
           " is written while a wgmma of warp ", warp, " may be reading it");
    }
  }
}

}  // namespace simulator
