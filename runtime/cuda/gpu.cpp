#include "runtime/cuda/gpu.h"

#include <array>
#include <mutex>

#include "base/check.h"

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
    int has_pools = 0;
    driver::device_attribute(&has_pools, driver::kHasMemoryPools, handle_of(device));
    if (has_pools == 0) return;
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
  return {name.data(),
          10 * attribute(driver::kMajor) + attribute(driver::kMinor),
          attribute(driver::kMultiprocessors),
          attribute(driver::kSharedBytesByOptIn),
          attribute(driver::kL2Bytes),
          attribute(driver::kClockKilohertz)};
}

int driver_major() {
  int version = 0;
  if (driver::library().handle() != nullptr) driver::version.attempt(&version);
  return version / 1000;
}

Handle pool_of(Device device) { return context_of(device).pool; }

Handle stream_for_any_thread(Handle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == driver::kStreamOfThread ? nullptr : stream;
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
