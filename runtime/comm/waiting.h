#pragma once

#include <thread>

#include "base/interruption.h"
#include "runtime/comm/group.h"

namespace tilestitch {

/// How often a wait looks for Ctrl-C and for the failure of another rank.
inline constexpr std::chrono::milliseconds kBetweenLooks{20};

/// Whether `is_done` came true in time. It spins at first, since waking takes longer than most
/// waits. After that the host may interrupt it, and `look` may throw.
template <class IsDone, class Look>
bool wait_until(Deadline deadline, const IsDone& is_done, const Look& look) {
  if (is_done()) return true;
  const Deadline drowsy = Deadline::clock::now() + kBetweenLooks;
  for (Deadline next_look = drowsy; !is_done();) {
    const Deadline now = Deadline::clock::now();
    if (now >= next_look) {
      poll_interruption();
      look();
      if (now > deadline) return false;
      next_look = now + kBetweenLooks;
    }
    now < drowsy ? std::this_thread::yield()
                 : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace tilestitch
