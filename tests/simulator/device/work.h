// Queued work. It forms a graph, of which nothing runs until the host waits for it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "device/machine.h"

namespace simulator {

struct Work;
using WorkRef = std::shared_ptr<Work>;

/// What a stream is asked to do. A graph submits the same task at each launch.
struct Task {
  std::string name = "a marker";
  std::function<double()> run = nullptr;  ///< Returns the nanoseconds that it took.
  std::function<void(const WorkRef&)> on_submit = nullptr;
  bool survives_errors = false;  ///< Memory is accounted for even after a kernel has failed.
};

struct Work {
  Task task;
  std::vector<WorkRef> after;
  Gpu* gpu = nullptr;  ///< The one that a violation leaves with a sticky error.
  u64 serial = 0;
  u64 stream = 0;  ///< Work of one stream runs in the order of its serials. 0 is no stream.
  int missing_peers = 0;
  bool is_hopeless = false;  ///< The missing peers will never come.
  bool was_polled = false;
  bool is_done = false;
  double finished_at = 0;  ///< In simulated nanoseconds.
};

WorkRef submit(Task task, std::vector<WorkRef> after, Gpu* gpu, u64 stream = 0);

enum class Progress : u8 { done, awaits_peer, deadlocked };

/// Runs as much as can run of the goal and what it depends on, and nothing else.
Progress advance(const WorkRef& goal);

/// Runs the goal, giving up the machine's lock while peers are missing. Fails on a deadlock.
void finish(const WorkRef& goal);

/// Whether the goal is done. Pending work is never done at the first asking.
bool poll(const WorkRef& goal);

/// Null on the host's side of a call.
const Work* running_work();

/// Whether `later` has to wait for `earlier`, which is not done.
bool precedes(const Work& earlier, const WorkRef& later);

}  // namespace simulator
