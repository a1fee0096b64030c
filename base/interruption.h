#pragma once

#include <atomic>

namespace tilestitch {

/// The host's way to stop slow work, as on Ctrl-C: `poll` throws. Any thread may call it.
void set_interruption_poll(void (*poll)());

/// Slow work calls this between its steps, holding no Mutex. It asks the host a few times a second,
/// and otherwise costs a few nanoseconds.
void poll_interruption();

/// The host has just looked for itself, so work that ends soon need not ask it at all.
void postpone_interruption_poll();

/// While one exists, poll_interruption() throws CollectiveError on its thread once `flag` is set.
/// So ranks that are threads stop together.
class StopWhen {
 public:
  explicit StopWhen(const std::atomic<bool>& flag);
  ~StopWhen();
  StopWhen(const StopWhen&) = delete;
  StopWhen& operator=(const StopWhen&) = delete;

 private:
  const std::atomic<bool>* outer_;
};

}  // namespace tilestitch
