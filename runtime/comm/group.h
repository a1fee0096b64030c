#pragma once

#include <chrono>
#include <memory>

#include "runtime/comm/collective.h"

namespace tilestitch {

using Deadline = std::chrono::steady_clock::time_point;

/// A collective that has been started. It holds its tensors for as long as an engine may touch
/// them.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// For engines that move data only while they are called.
  virtual void make_progress() {}
  /// For engines on a GPU: has the current stream wait for it.
  virtual void join() {}
  /// Returns false if the time ran out. Throws Error, with the cause alone, if a rank has failed.
  virtual bool wait(Deadline deadline) = 0;
};

/// One rank's end of the ranks along one mesh axis. An engine implements this and Transfer.
class Group {
 public:
  virtual ~Group() = default;

  virtual std::int64_t size() const = 0;
  /// Whether start() takes this reduction. The others are done by gathering.
  virtual bool can_reduce(Combiner combiner, DType dtype) const;
  /// This rank has failed, and will not take part in any other collective.
  virtual void abandon() {}
  /// All ranks start the same collectives, in the same order. Both tensors are row-major and not
  /// empty, and the engine may overwrite the operand.
  virtual std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                          const Tensor& result) = 0;
};

}  // namespace tilestitch
