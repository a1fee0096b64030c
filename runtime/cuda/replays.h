#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "runtime/cuda/gpu.h"

namespace tilestitch::cuda {

/// CUDA graphs of one run of launches. A graph holds addresses, so there is one for each set of
/// them that has come twice. Allocators repeat themselves, and so nothing needs copying.
class Replays {
 public:
  /// `enqueue` puts the launches on the stream that it is given. It may be called twice.
  void run(const Queue& queue, const std::vector<void*>& addresses,
           const std::function<void(Handle)>& enqueue);

 private:
  struct Captured {
    std::vector<void*> addresses;
    Owned graph;
  };

  std::mutex mutex_;
  std::list<Captured> known_;  ///< The latest first.
};

}  // namespace tilestitch::cuda
