#include "base/locks.h"

#include <pthread.h>

#include "base/backoff.h"
#include "base/gate.h"
#include "base/interruption.h"

namespace tilestitch {
namespace {

Gate fork_gate;
thread_local int nesting = 0;
std::atomic<int> generation{1};

void prepare_fork() { fork_gate.close(Gate::kForever); }

void resume_parent() { fork_gate.open(); }

void start_child() {
  fork_gate.reset();
  ++generation;
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(prepare_fork, resume_parent, start_child);

}  // namespace

void NoFork::begin() {
  if (nesting++ == 0) fork_gate.enter(Gate::kForever);
}

void NoFork::end() {
  if (--nesting == 0) fork_gate.leave();
}

void InterruptibleMutex::lock() {
  for (const Backoff backoff; holder_.exchange(generation) == generation; backoff.sleep()) {
    poll_interruption();
  }
}

}  // namespace tilestitch
