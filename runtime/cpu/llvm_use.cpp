#include "runtime/cpu/llvm_use.h"

#include <unistd.h>

#include <cstdlib>

#include "base/check.h"
#include "base/gate.h"

namespace tilestitch {
namespace {

Gate exit_gate;
std::atomic<bool> is_exit_under_way{false};

void close_for_exit() {
  exit_gate.close(Gate::kForever);
  is_exit_under_way = true;
}

/// LLVM makes its tables on demand, so exit() may destroy some before it runs a handler of ours.
/// Only the exiting thread's own variables go sooner.
bool watch_main_thread() noexcept {
  struct Sentinel {
    ~Sentinel() { close_for_exit(); }
  };
  if (gettid() != getpid()) return false;
  thread_local const Sentinel sentinel;
  return true;
}

[[maybe_unused]] const bool is_main_thread_watched = watch_main_thread();

}  // namespace

LlvmUse::LlvmUse() {
  // A destructor may be waiting to join this thread, so it cannot wait for ever. But the time that
  // the exit spends waiting for other threads does not count.
  for (bool is_late = false; !exit_gate.enter(Gate::Patience(5)); is_late = is_exit_under_way) {
    if (is_late) fail<Error>("cannot compile: the process is exiting");
  }
}

LlvmUse::~LlvmUse() {
  // For an exit() on another thread. By now LLVM has made most of its tables.
  [[maybe_unused]] static const int handler = std::atexit(close_for_exit);
  exit_gate.leave();
}

}  // namespace tilestitch
