#include "runtime/cuda/replays.h"

#include <algorithm>

namespace tilestitch::cuda {
namespace {

constexpr std::size_t kMostKnown = 16;

Owned capture(Device device, const std::function<void(Handle)>& enqueue) {
  const Owned stream = new_stream(device);  // The default stream cannot be captured.
  Handle graph = nullptr;
  const Owned destroyer(nullptr, [&](Handle) {
    if (graph != nullptr) driver::destroy_graph.attempt(graph);
  });
  driver::begin_capture(stream.get(), driver::kCaptureThisThread);
  try {
    enqueue(stream.get());
  } catch (...) {
    driver::end_capture.attempt(stream.get(), &graph);
    throw;
  }
  driver::end_capture(stream.get(), &graph);
  Handle instance = nullptr;
  driver::instantiate_graph(&instance, graph, 0);
  return own(device, instance, [](Handle it) { driver::destroy_instance.attempt(it); });
}

}  // namespace

void Replays::run(const Queue& queue, const std::vector<void*>& addresses,
                  const std::function<void(Handle)>& enqueue) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(known_, addresses, &Captured::addresses);
  if (found == known_.end()) {
    if (known_.size() == kMostKnown) known_.pop_back();
    known_.push_front({addresses, nullptr});
    return enqueue(queue.stream());
  }
  known_.splice(known_.begin(), known_, found);
  try {
    if (!found->graph) found->graph = capture(queue.device(), enqueue);
  } catch (const Error&) {
    // Another thread's wait for the whole GPU spoils a capture. A real error comes again here.
    return enqueue(queue.stream());
  }
  driver::launch_graph(found->graph.get(), queue.stream());
}

}  // namespace tilestitch::cuda
