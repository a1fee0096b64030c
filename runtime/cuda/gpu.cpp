#include "runtime/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "base/check.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace cuda {
namespace {

/// Made at a GPU's first use.
struct Context {
  std::once_flag once;
  Handle handle = nullptr;
  Handle pool = nullptr;
};

struct Machine {
  std::string trouble;
  std::vector<Context> contexts;

  Machine() {
    try {
      driver::init(0);
      int count = 0;
      driver::device_count(&count);
      contexts = std::vector<Context>(count);
    } catch (const Error& error) {
      trouble = error.what();
    }
  }
};

Machine& machine() {
  static auto* const instance = new Machine;  // Never destroyed: calls may outlast main().
  return *instance;
}

int handle_of(Device device) {
  if (!machine().trouble.empty()) fail("CUDA is not available: {}", machine().trouble);
  if (device.index() >= cuda_device_count())
    fail("there is no {}: this machine has {} GPU(s)", device, cuda_device_count());
  int handle = 0;
  driver::device_get(&handle, device.index());
  return handle;
}

const Context& context_of(Device device) {
  ensure(device.is_cuda(), "the device is no GPU");
  if (device.index() >= cuda_device_count()) handle_of(device);
  Context& context = machine().contexts[device.index()];
  std::call_once(context.once, [&] {
    driver::retain_primary_context(&context.handle, handle_of(device));
    // A pool of our own can keep its memory between calls, without changing anyone else's.
    const driver::PoolProperties properties{.device = device.index()};
    driver::push_context(context.handle);
    const Owned popper(nullptr, [](Handle popped) { driver::pop_context.attempt(&popped); });
    driver::create_pool(&context.pool, &properties);
    std::uint64_t all = ~std::uint64_t{0};
    driver::set_pool_attribute(context.pool, driver::kReleaseThreshold, &all);
  });
  return context;
}

/// The same elements, whose memory is kept until all that the GPU has been given is done.
Tensor outlasting_work(const Tensor& tensor) {
  if (!tensor.device().is_cuda()) return tensor;
  const auto wait = [held = tensor.owner()](Handle) { driver::synchronize_context.attempt(); };
  return Tensor::borrow(tensor.raw_data(), tensor.dtype(), tensor.shape(), tensor.strides(),
                        own(tensor.device(), tensor.raw_data(), wait), tensor.device());
}

}  // namespace

Gpu describe(Device device) {
  const int handle = handle_of(device);
  const auto attribute = [&](int which) {
    int value = 0;
    driver::device_attribute(&value, which, handle);
    return value;
  };
  std::array<char, 256> name{};
  driver::device_name(name.data(), name.size() - 1, handle);
  return {name.data(), 10 * attribute(driver::kMajor) + attribute(driver::kMinor),
          attribute(driver::kMultiprocessors), attribute(driver::kSharedBytesByOptIn),
          attribute(driver::kL2Bytes)};
}

int driver_major() {
  int version = 0;
  if (driver::library().handle() != nullptr) driver::version.attempt(&version);
  return version / 1000;
}

std::vector<std::string> toolkit_files(const std::string& library) {
  std::vector<std::string> files;
  for (const int major : {13, 12}) {
    if (driver_major() != 0 && driver_major() < major) continue;
    for (const char* folder : {"", "/usr/local/cuda/lib64/"})
      files.push_back(fmt::format("{}{}.{}", folder, library, major));
  }
  return files;
}

Queue::Queue(Device device) : device_(device), stream_(UseStream::current(device)) {
  Handle wanted = context_of(device).handle;
  Handle current = nullptr;
  driver::current_context(&current);
  if (current == wanted) return;
  driver::push_context(wanted);
  has_pushed_ = true;
}

Queue::~Queue() {
  Handle popped = nullptr;
  if (has_pushed_) driver::pop_context.attempt(&popped);
}

bool Queue::is_capturing() const {
  int status = 0;
  if (stream_ != nullptr) driver::is_capturing(stream_, &status);
  return status != 0;
}

Owned own(Device device, Handle handle, std::function<void(Handle)> release) {
  return {handle, [context = context_of(device).handle, release = std::move(release)](Handle it) {
            if (driver::push_context.attempt(context) != 0) return;
            release(it);
            driver::pop_context.attempt(&it);
          }};
}

Owned allocate(Device device, std::int64_t bytes) {
  const Queue queue(device);
  void* memory = nullptr;
  const int status = driver::allocate_async.attempt(&memory, std::max(bytes, kAlignment),
                                                    context_of(device).pool, queue.stream());
  if (status == driver::kOutOfMemory)
    fail<OutOfMemory>("out of memory: cannot allocate {} bytes on {}", bytes, device);
  if (status != 0) driver::library().report("cuMemAllocFromPoolAsync", status);
  return own(device, memory,
             [stream = queue.stream()](Handle it) { driver::free_async.attempt(it, stream); });
}

void release_idle_memory(Device device) {
  finish(device);
  const Queue queue(device);
  driver::trim_pool(context_of(device).pool, 0);
}

std::vector<Tensor> for_any_stream(Device device,
                                   const std::function<std::vector<Tensor>()>& make) {
  const Queue queue(device);
  driver::synchronize_stream(queue.stream());
  const UseStream by_default(device, nullptr);
  std::vector<Tensor> tensors = make();
  driver::synchronize_stream(nullptr);
  for (Tensor& it : tensors) it = outlasting_work(it);
  return tensors;
}

void finish(Device device) {
  if (device.is_cuda()) driver::synchronize_stream(Queue(device).stream());
}

Owned new_stream(Device device) {
  const Queue queue(device);
  Handle stream = nullptr;
  driver::create_stream(&stream, driver::kNonBlocking);
  return own(device, stream, [](Handle it) { driver::destroy_stream.attempt(it); });
}

Owned new_event(Device device, bool keeps_time) {
  const Queue queue(device);
  Handle event = nullptr;
  driver::create_event(&event, keeps_time ? 0 : driver::kWithoutTiming);
  return own(device, event, [](Handle it) { driver::destroy_event.attempt(it); });
}

double time_on_gpu(const Queue& queue, const std::function<void()>& work) {
  const Owned start = new_event(queue.device(), true);
  const Owned end = new_event(queue.device(), true);
  driver::record_event(start.get(), queue.stream());
  work();
  driver::record_event(end.get(), queue.stream());
  driver::synchronize_event(end.get());
  float milliseconds = 0;
  (driver_major() >= 13 ? driver::elapsed_time : driver::elapsed_time_before_13)(
      &milliseconds, start.get(), end.get());
  return 1e-3 * milliseconds;
}

}  // namespace cuda

int cuda_device_count() { return static_cast<int>(cuda::machine().contexts.size()); }

}  // namespace tilestitch
