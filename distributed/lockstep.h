#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "base/locks.h"
#include "runtime/comm/group.h"

namespace tilestitch::detail {

/// Why a rank leaves a call, as the others are told.
struct Cause {
  /// Describes the exception that is being handled.
  static Cause current();

  std::string text;
  /// Such as Ctrl-C. The rank must then wait for nobody.
  bool is_interruption = false;
};

/// Keeps a process at the same collective as the others. A mesh and its sub-meshes share one.
class Lockstep {
 public:
  Lockstep(std::int64_t rank, std::vector<std::shared_ptr<Group>> groups)
      : rank_(rank), groups_(std::move(groups)) {}

  /// Admits one thread at a time. If `collectives` throws, the mesh is abandoned, because the
  /// others cannot know how many of them this process has skipped.
  void run(const std::function<void()>& collectives);
  /// Ends the waits of the other ranks, and refuses every later run().
  void abandon(const std::string& cause);

  /// The times that the ranks have compared their calls, and whether the last one failed for all.
  std::atomic<std::int64_t> comparisons{0};
  std::atomic<bool> has_comparison_failed{false};
  /// A caller may drop a request after a failed call, so ranks that differ in this may be at
  /// different requests.
  std::atomic<std::int64_t> failed_calls{0};

 private:
  std::string failure();

  std::int64_t rank_;
  std::vector<std::shared_ptr<Group>> groups_;
  pid_t process_ = getpid();
  InterruptibleMutex running_;
  Mutex mutex_;
  std::string failure_;
};

}  // namespace tilestitch::detail
