#pragma once

#include <utility>

#include "runtime/cuda/gpu.h"
#include "runtime/launch.h"

namespace tilestitch::cuda {

/// Brings the first fault of some launches to the host. No kernel traps, so the context survives.
class FaultWatch {
 public:
  explicit FaultWatch(const Queue& queue);
  ~FaultWatch();
  FaultWatch(const FaultWatch&) = delete;
  FaultWatch& operator=(const FaultWatch&) = delete;

  Fault* record() const { return static_cast<Fault*>(record_.get()); }

  /// Queues a copy of the record as the launches so far leave it. Later ones are not waited for.
  void send();
  /// Waits for that copy. With a fault comes the number of its launch.
  std::pair<Fault, std::int64_t> receive();

 private:
  struct Mailbox;

  const Queue& queue_;
  Owned record_;
  Mailbox* mailbox_ = nullptr;
};

}  // namespace tilestitch::cuda
