#pragma once

#include <atomic>
#include <mutex>

// A forked child has one thread, and would wait for ever for a lock that another one held.
namespace tilestitch {

/// fork() waits while one of these exists. Within it, wait for no other thread's work, and run no
/// code of the host's.
class NoFork {
 public:
  NoFork() { begin(); }
  ~NoFork() { end(); }
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;

  static void begin();
  static void end();
};

/// For data that is held briefly. It is held within a NoFork, so a child finds it free.
class Mutex {
 public:
  void lock() {
    NoFork::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    NoFork::end();
  }

 private:
  std::mutex mutex_;
};

/// For slow work that only one thread should do, such as compiling. A child takes it over from a
/// thread that it has lost, so publish the work's result under a Mutex or a NoFork.
class InterruptibleMutex {
 public:
  /// The host may interrupt the wait.
  void lock();
  void unlock() { holder_ = 0; }

 private:
  std::atomic<int> holder_{0};  ///< The generation of the process in which it was taken.
};

}  // namespace tilestitch
