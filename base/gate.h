#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tilestitch {

/// Lets any number of threads into some work, until one of them needs the others out of it.
class Gate {
 public:
  using Patience = std::chrono::seconds;
  static constexpr Patience kForever = std::chrono::hours(24 * 365);

  /// Returns false if another thread keeps it closed for longer than `patience`.
  bool enter(Patience patience);
  void leave() { --inside_; }

  /// Keeps other threads from entering, and waits for those inside to leave.
  void close(Patience patience);
  void open() { closer_ = std::thread::id(); }
  /// In a forked child, where no other thread is left.
  void reset();

 private:
  bool is_open_to_me() const;

  std::atomic<int> inside_{0};
  std::atomic<std::thread::id> closer_{std::thread::id()};
};

}  // namespace tilestitch
