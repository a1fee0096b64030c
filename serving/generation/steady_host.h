#pragma once

#include <vector>

#include "runtime/host.h"

namespace tilestitch::generation {

/// Gives calls that ask for the same tensors the same memory, so that one CUDA graph serves them
/// all. It keeps whatever it has given, and is for one caller that waits for each call.
class SteadyHost : public Host {
 public:
  Tensor allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device) override;

 private:
  /// Nobody else holds the owner of one that is free.
  std::vector<Tensor> kept_;
};

}  // namespace tilestitch::generation
