#pragma once

#include <utility>

#include "runtime/cuda/gpu.h"
#include "runtime/launch.h"

namespace tilestitch::cuda {

/// Brings the first fault of some launches to the host. No kernel traps, so the context survives.
class FaultWatch {
 public:
  /// `record` is on the GPU.
  FaultWatch(const Queue& queue, Fault* record);
  ~FaultWatch();
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;

  Fault* record() const { return record_; }

  /// Queues a copy of the record as the launches so far leave it. Later ones are not waited for.
  void send();
  /// Waits for that copy. With a fault comes the number of its launch.
  std::pair<Fault, std::int64_t> receive();

 private:
  struct Mailbox;

  const Queue& queue_;
  Fault* record_;
  Mailbox* mailbox_ = nullptr;
};

}  // namespace tilestitch::cuda
