#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/sym.h"
#include "tilestitch/tensor.h"

namespace tilestitch {

struct Communicator;

/// The side that calls a program. It owns the memory that leaves the program, and runs the
/// operators that were not lowered. This base class is a plain C++ caller.
class Host {
 public:
  virtual ~Host() = default;

  virtual Tensor allocate(DType dtype, const Sizes& shape, const Sizes& strides, Device device);
  /// `symbols` includes those measured so far.
  virtual std::vector<Tensor> call(std::int64_t callee, const std::vector<Tensor>& operands,
                                   const Bindings& symbols);
  /// Calls `launches`, within a profiler's range if it has one.
  virtual void run_subgraph(const std::string& label, const std::function<void()>& launches);

  /// Only the rank of a sharded program has one.
  const Communicator* communicator = nullptr;
  /// Where it wants the tensors that kernels have made.
  Device result_device;
};

}  // namespace tilestitch
