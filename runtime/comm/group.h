#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <string>

#include "runtime/comm/collective.h"

namespace tilestitch {

using Deadline = std::chrono::steady_clock::time_point;

/// Room for the notice of a failure, as a C string. A longer one is cut.
using NoticeText = std::array<char, 1024>;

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
  /// The host may interrupt it.
  virtual bool wait(Deadline deadline) = 0;
};

/// One rank's end of the ranks along one mesh axis. An engine implements this and Transfer.
class Group {
 public:
  virtual ~Group() = default;

  virtual std::int64_t size() const = 0;
  /// Whether start() takes this reduction. The others are done by gathering.
  virtual bool can_reduce(Combiner combiner, DType dtype) const;
  /// This rank has failed, and will not take part in any other collective. The waits of the others
  /// end with `notice`. Any thread may call it, once.
  virtual void abandon(const std::string& /*notice*/) {}
  /// Throws Error with the notice of a rank that has abandoned the group.
  virtual void expect_no_notice() {}
  /// Throws UserError if the engine may not be called from this thread.
  virtual void expect_fit_thread() const {}
  /// All ranks start the same collectives, in the same order. Both tensors are row-major and not
  /// empty, and the engine may overwrite the operand.
  virtual std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                          const Tensor& result) = 0;
};

}  // namespace tilestitch
