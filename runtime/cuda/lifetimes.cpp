// A GPU's memory, and when it and loaded code may go: only after the work that uses them.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "base/check.h"
#include "runtime/cuda/gpu.h"
#include "runtime/memory.h"
#include "runtime/strided.h"

namespace tilestitch::cuda {
namespace {

/// What has been dropped while the GPU could not be waited for.
struct Leftovers {
  std::mutex mutex;
  std::vector<Owned> all;
  /// A caller's CUDA graph is the cause of some, so the next allocation is to release them.
  std::atomic<bool> are_due{false};
};

Leftovers& leave_over(Device device, Owned handle) {
  Leftovers& leftovers = state_of<Leftovers>(device);
  const std::scoped_lock lock(leftovers.mutex);
  leftovers.all.push_back(std::move(handle));
  return leftovers;
}

/// Whether work for the stream runs. It may be recorded instead, or be refused because of that.
bool is_live(Handle stream) {
  int status = 0;
  return driver::is_capturing.attempt(stream, &status) == 0 && status == 0;
}

/// The GPU's context is current. The wait fails while any stream records, and spoils the recording.
void release_leftovers(Device device) {
  Leftovers& leftovers = state_of<Leftovers>(device);
  if (!is_live(UseStream::current(device))) return;
  leftovers.are_due = false;
  std::vector<Owned> taken;
  {
    const std::scoped_lock lock(leftovers.mutex);
    taken.swap(leftovers.all);
  }
  if (taken.empty() || driver::synchronize_context.attempt() == 0) return;
  for (Owned& it : taken) leave_over(device, std::move(it));
}

/// While one lives, this thread may allocate and free although some stream is being recorded.
class BesideRecordings {
 public:
  BesideRecordings() { driver::exchange_capture_mode.attempt(&mode_); }
  ~BesideRecordings() { driver::exchange_capture_mode.attempt(&mode_); }
  BesideRecordings(const BesideRecordings&) = delete;
  BesideRecordings& operator=(const BesideRecordings&) = delete;

 private:
  int mode_ = driver::kCaptureRelaxed;
};

void free_at_once(Handle memory) {
  const BesideRecordings relaxed;
  driver::free.attempt(memory);
}

/// Unlike a thread's id, it is never used again.
std::uint64_t thread_number() {
  static std::atomic<std::uint64_t> threads{0};
  thread_local const std::uint64_t number = ++threads;
  return number;
}

Owned own_in_order(const Queue& queue, Handle memory) {
  const auto release = [device = queue.device(), maker = thread_number(),
                        made_on = queue.stream()](Handle it) {
    Handle stream = thread_number() == maker ? made_on : stream_for_any_thread(made_on);
    if (!is_live(stream)) {
      leave_over(device, own(device, it, free_at_once)).are_due = true;
      return;
    }
    const BesideRecordings relaxed;
    driver::free_async.attempt(it, stream);
  };
  return own(queue.device(), memory, release);
}

/// The CUDA graph that the stream is recorded into keeps the memory, for as long as it may run.
void share_with_recording(const Queue& queue, const Owned& memory) {
  using Share = std::pair<Device, Owned>;
  int status = 0;
  Handle graph = nullptr;
  driver::capture_info(queue.stream(), &status, nullptr, &graph, nullptr, nullptr);
  const auto give_up = [](void* given) {  // It must not call the driver.
    const std::unique_ptr<Share> share(static_cast<Share*>(given));
    leave_over(share->first, std::move(share->second)).are_due = true;
  };
  Handle object = nullptr;
  driver::create_user_object(&object, new Share(queue.device(), memory), give_up, 1,
                             driver::kDestroyedAtAnyTime);
  driver::retain_user_object(graph, object, 1, driver::kMoveReferences);
}

/// The same elements, whose memory is kept until all that the GPU has been given is done.
Tensor outlasting_work(const Tensor& tensor) {
  if (!tensor.device().is_cuda()) return tensor;
  return held_by(until_idle(tensor.device(), tensor.owner()), tensor);
}

}  // namespace

Owned until_idle(Device device, Owned handle) {
  Handle address = handle.get();
  return own(device, address, [device, held = std::move(handle)](Handle) mutable {
    leave_over(device, std::move(held));
    release_leftovers(device);
  });
}

Owned allocate(Device device, std::int64_t bytes) {
  const Queue queue(device);
  if (state_of<Leftovers>(device).are_due) release_leftovers(device);
  // A recording would make the pool's memory the graph's own, which only one launch can allocate.
  const bool is_recorded = queue.is_capturing();
  Handle pool = is_recorded ? nullptr : pool_of(device);
  void* memory = nullptr;
  const std::size_t size = std::max(bytes, kAlignment);
  const BesideRecordings relaxed;
  const int status = pool == nullptr
                         ? driver::allocate.attempt(&memory, size)
                         : driver::allocate_async.attempt(&memory, size, pool, queue.stream());
  if (status == driver::kOutOfMemory)
    fail<OutOfMemory>("out of memory: cannot allocate {} bytes on {}", bytes, device);
  if (status != 0) driver::library().report("allocating on a GPU", status);
  if (pool != nullptr) return own_in_order(queue, memory);
  Owned plain = until_idle(device, own(device, memory, free_at_once));
  if (is_recorded) share_with_recording(queue, plain);
  return plain;
}

void release_idle_memory(Device device) {
  const Queue queue(device);
  release_leftovers(device);
  finish(device);
  if (Handle pool = pool_of(device)) driver::trim_pool(pool, 0);
}

std::vector<Tensor> for_any_stream(Device device,
                                   const std::function<std::vector<Tensor>()>& make) {
  const Queue queue(device);
  if (queue.is_capturing())
    fail("a CUDA graph cannot hold the preparation of weights: call once before recording");
  release_leftovers(device);
  driver::synchronize_stream(queue.stream());
  const UseStream by_default(device, nullptr);
  std::vector<Tensor> tensors = make();
  driver::synchronize_stream(nullptr);
  for (Tensor& it : tensors) it = outlasting_work(it);
  return tensors;
}

}  // namespace tilestitch::cuda
