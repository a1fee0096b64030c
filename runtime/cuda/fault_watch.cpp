#include "runtime/cuda/fault_watch.h"

#include <mutex>

namespace tilestitch::cuda {

/// Pinned memory is slow to get, so these are used again and never freed.
struct FaultWatch::Mailbox {
  void* pinned = nullptr;
  Owned arrival;

  struct Idle {
    std::mutex mutex;
    std::vector<Mailbox*> all;
  };

  static Mailbox* take(Device device) {
    auto& [mutex, idle] = state_of<Idle>(device);
    const std::scoped_lock lock(mutex);
    if (idle.empty()) {
      void* pinned = nullptr;
      driver::allocate_pinned(&pinned, sizeof(Fault), 0);
      return new Mailbox{pinned, new_event(device)};
    }
    Mailbox* last = idle.back();
    idle.pop_back();
    return last;
  }
};

FaultWatch::FaultWatch(const Queue& queue, Fault* record) : queue_(queue), record_(record) {
  driver::memset_async(record, 0, sizeof(Fault), queue.stream());
  mailbox_ = Mailbox::take(queue.device());
}

FaultWatch::~FaultWatch() {
  // After an exception a copy may still be on its way, and then the mailbox is given up.
  if (driver::query_event.attempt(mailbox_->arrival.get()) != 0) return;
  auto& [mutex, idle] = state_of<Mailbox::Idle>(queue_.device());
  const std::scoped_lock lock(mutex);
  idle.push_back(mailbox_);
}

void FaultWatch::send() {
  driver::download_async(mailbox_->pinned, record(), sizeof(Fault), queue_.stream());
  driver::record_event(mailbox_->arrival.get(), queue_.stream());
}

std::pair<Fault, std::int64_t> FaultWatch::receive() {
  constexpr int kKindBits = 8;
  driver::synchronize_event(mailbox_->arrival.get());
  Fault fault = *static_cast<const Fault*>(mailbox_->pinned);
  const std::int64_t launch = fault.kind >> kKindBits;
  fault.kind = static_cast<Fault::Kind>(fault.kind - (launch << kKindBits));
  return {fault, launch};
}

}  // namespace tilestitch::cuda
