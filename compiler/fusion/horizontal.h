#pragma once

#include <vector>

#include "compiler/fusion/kernel.h"
#include "runtime/plan.h"

namespace tilestitch::fusion {

/// Horizontal fusion. Kernels that read the same activations, and need nothing of each other, join
/// into one round of tasks: attention's Q, K and V products, or a gate and what it gates. Their
/// weights stay apart, so every graph of a model shares them, and each keeps its epilogue.
class LaunchOrder {
 public:
  explicit LaunchOrder(const Plan& plan) : plan_(plan) {}

  /// Puts the launch beside a recent sibling in the subgraph, or else at its end.
  void add(Plan::Subgraph& subgraph, Plan::Launch launch, const Kernel& kernel);

 private:
  struct Access {
    std::vector<int> reads;
    std::vector<int> writes;
    bool keeps_its_turn = false;  ///< It can fault, or it changes an input.
  };

  Access access_of(const Plan::Launch& launch, const Kernel& kernel) const;

  const Plan& plan_;
  std::vector<Access> accesses_;  ///< Of the subgraph's launches.
};

/// With no more rows than this, a product waits for its packed weights.
inline constexpr std::int64_t kMostStreamingRows = 16;

/// The buffer that the kernel reads once from end to end, with so little arithmetic that it waits
/// for memory, or Instruction::kNone. `sizes` has typical values.
int streamed_buffer(const Kernel& kernel, const Bindings& sizes);

}  // namespace tilestitch::fusion
