#pragma once

#include <map>

#include "runtime/guard_pages.h"
#include "runtime/host.h"

// What it takes for launches to be replayed as a CUDA graph.
namespace tilestitch::test {

/// Guarded temporaries move between calls, and only launches with the same addresses are replayed.
class WithoutGuardPages {
 public:
  WithoutGuardPages() { set_guard_pages(GuardPages::off); }
  ~WithoutGuardPages() { set_guard_pages(previous_); }

 private:
  GuardPages previous_ = guard_pages();
};

/// Like a real allocator, and unlike the simulator's, it gives the same addresses again.
class RecyclingHost : public Host {
 public:
  Tensor allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device) override {
    Tensor& kept = kept_[{shape, device.index()}];
    return kept.raw_data() != nullptr ? kept : kept = Host::allocate(dtype, shape, strides, device);
  }

 private:
  std::map<std::pair<Sizes, int>, Tensor> kept_;
};

}  // namespace tilestitch::test
