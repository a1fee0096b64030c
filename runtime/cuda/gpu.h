#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/driver.h"
#include "tilestitch/error.h"
#include "tilestitch/tensor.h"

namespace tilestitch::cuda {

using driver::Handle;

/// What kernels may assume of every buffer.
constexpr std::int64_t kAlignment = 16;

struct Gpu {
  std::string name;
  int architecture = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  std::int64_t shared_bytes = 0;  ///< The most for one block.
  std::int64_t l2_bytes = 0;
  int kilohertz = 0;
};

/// It makes no context. Throws UserError, with the cause, if there is no such GPU.
Gpu describe(Device device);

/// The 13 of CUDA 13, or 0 if there is no driver.
int driver_major();

/// Null if the GPU has no pools, as some virtual ones have not.
Handle pool_of(Device device);

/// The handle of the per-thread stream means another stream in each thread. In its place comes the
/// default stream, which is ordered with all of those.
Handle stream_for_any_thread(Handle stream);

/// This thread's way to a GPU. While it lives, the primary context is current, which PyTorch and
/// the CUDA runtime use too.
class Queue {
 public:
  explicit Queue(Device device);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  Device device() const { return device_; }
  Handle stream() const { return stream_; }
  /// Whether the caller is recording the stream into a CUDA graph, and so nothing may wait for it.
  bool is_capturing() const;

 private:
  Device device_;
  Handle stream_;
  bool has_pushed_ = false;
};

/// A handle that is given back under its GPU's context. Errors are dropped then: the driver may
/// have shut down.
using Owned = std::shared_ptr<void>;
Owned own(Device device, Handle handle, std::function<void(Handle)> release);

/// Keeps the handle until all that the GPU has been given is done. Dropping the result waits for
/// that, or where it cannot, leaves the handle to a later wait.
Owned until_idle(Device device, Owned handle);

/// For the current stream's work. When it is dropped, that stream's later work may reuse it. A CUDA
/// graph that the stream is being recorded into keeps it too.
Owned allocate(Device device, std::int64_t bytes);

/// Lets others have what the pool has kept for reuse. It waits for the current stream.
void release_idle_memory(Device device);

/// Has `make` run on the default stream, between two waits. Any stream may then use its results
/// at any time, as they wait for the whole GPU before they go.
std::vector<Tensor> for_any_stream(Device device, const std::function<std::vector<Tensor>()>& make);
/// Waits for the current stream, if the device is a GPU.
void finish(Device device);

/// One T for each GPU, never destroyed. The ranks of a mesh may wait for each other, so none must
/// wait for another's lock while that one is in the driver.
template <class T>
T& state_of(Device device) {
  static auto* const all = new std::vector<T>(cuda_device_count());
  return all->at(device.index());
}

Owned new_stream(Device device);
Owned new_event(Device device, bool keeps_time = false);

/// The seconds that the GPU takes for what `work` queues. It waits for that.
double time_on_gpu(const Queue& queue, const std::function<void()>& work);

}  // namespace tilestitch::cuda
