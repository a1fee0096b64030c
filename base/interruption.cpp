#include "base/interruption.h"

#include <atomic>
#include <cstdint>
#include <ctime>
#include <utility>

#include "tilestitch/error.h"

namespace tilestitch {
namespace {

constexpr std::int64_t kMillisecondsBetweenPolls = 100;  // Python's has to wait for the GIL.

std::atomic<void (*)()> hosts_poll{nullptr};
thread_local const std::atomic<bool>* stop_flag = nullptr;
thread_local std::int64_t next_poll = 0;

/// The precise clock would slow the shortest kernels.
std::int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

void set_interruption_poll(void (*poll)()) { hosts_poll = poll; }

void poll_interruption() {
  if (stop_flag != nullptr && *stop_flag) throw CollectiveError("another rank has stopped");
  const auto poll = hosts_poll.load();
  if (poll == nullptr || coarse_milliseconds() < next_poll) return;
  postpone_interruption_poll();
  poll();
}

void postpone_interruption_poll() { next_poll = coarse_milliseconds() + kMillisecondsBetweenPolls; }

StopWhen::StopWhen(const std::atomic<bool>& flag) : outer_(std::exchange(stop_flag, &flag)) {}

StopWhen::~StopWhen() { stop_flag = outer_; }

}  // namespace tilestitch
