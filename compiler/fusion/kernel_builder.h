#pragma once

#include <vector>

#include "compiler/fusion/groups.h"
#include "compiler/fusion/kernel.h"

namespace tilestitch::fusion {

/// A kernel, and what one launch passes to it.
struct BoundKernel {
  Kernel kernel{};
  /// The root in each buffer. Local buffers have none.
  std::vector<ir::Value> buffers{};
  Shape sizes{};
  /// The calls in the user's program that can make it report a fault.
  std::vector<ir::OriginRef> suspects{};
};

/// Builds the kernel of a group that is not a step, or one for each stack of a concat. The borders
/// of padding get one more. They still need normalize().
std::vector<BoundKernel> build_kernels(const Group& group, const Roots& roots,
                                       const std::vector<bool>& escapes);

}  // namespace tilestitch::fusion
