#pragma once

#include <cstdint>
#include <vector>

#include "tilestitch/tensor.h"

namespace tilestitch {

/// The side that calls a program. It owns the memory that leaves the program, and runs the
/// operators that were not lowered. This base class is a plain C++ caller.
class Host {
 public:
  virtual ~Host() = default;

  virtual Tensor allocate(DType dtype, const Sizes& shape, const Sizes& strides);
  virtual std::vector<Tensor> call(std::int64_t callee, const std::vector<Tensor>& operands);
};

}  // namespace tilestitch
