#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/stopwatch.h"

namespace tilestitch {

/// Sleeps between the looks of a thread that waits for another. The sleeps grow with the wait, so
/// that a crowd of waiters leaves the cores to the thread that they wait for.
class Backoff {
 public:
  void sleep() const {
    constexpr double kShortest = 200e-6;
    constexpr double kLongest = 50e-3;
    constexpr double kPartOfTheWait = 0.25;
    std::this_thread::sleep_for(std::chrono::duration<double>(
        std::clamp(kPartOfTheWait * waited_.seconds(), kShortest, kLongest)));
  }

 private:
  Stopwatch waited_;
};

}  // namespace tilestitch
