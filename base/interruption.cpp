#include "base/interruption.h"

#include <atomic>
#include <optional>

#include "base/stopwatch.h"

namespace tilestitch {
namespace {

std::atomic<void (*)()> hosts_poll{nullptr};

}  // namespace

void set_interruption_poll(void (*poll)()) { hosts_poll = poll; }

void poll_interruption() {
  constexpr double kSecondsBetweenPolls = 0.1;  // Python's has to wait for the GIL.
  const auto poll = hosts_poll.load();
  thread_local std::optional<Stopwatch> since_last;
  if (poll == nullptr || (since_last && since_last->seconds() < kSecondsBetweenPolls)) return;
  since_last = Stopwatch();
  poll();
}

}  // namespace tilestitch
