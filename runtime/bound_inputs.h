#pragma once

#include <vector>

#include "runtime/plan.h"
#include "runtime/strided.h"

namespace tilestitch {

/// The inputs of a plan that stay the same from call to call, as weights do. They are checked
/// once, and a call then touches only a table of their addresses.
class BoundInputs {
 public:
  /// `inputs` has placeholders for those that each call brings.
  BoundInputs(const Plan& plan, Device device, std::vector<Tensor> inputs);

  /// Null if the input is not bound, or if kernels cannot read it as it is.
  void* address_at(std::size_t position) const { return addresses_[position]; }
  /// A placeholder if the input is not bound.
  const Tensor& tensor_at(std::size_t position) const { return tensors_[position]; }
  bool overlaps(const Tensor& other) const {
    return ranges_.count_meeting(AddressRange(other)) > 0;
  }

 private:
  std::vector<Tensor> tensors_;
  AddressRanges ranges_;
  std::vector<void*> addresses_;
};

}  // namespace tilestitch
