#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace tilestitch {

/// The threads to use when `wanted` are asked for, or all if that is 0. It respects the affinity
/// mask and the cgroup's CPU quota. A forked child gets one, since TBB's workers are gone there.
int usable_threads(int wanted);

/// Runs body(0) to body(count - 1) in parallel. The first exception comes back to the caller.
void parallel_for(int count, int threads, const std::function<void(int)>& body);

/// Whether the host may stop work half done, by the exception of poll_interruption().
enum class Interruptible : bool { no, yes };

/// The calling thread and some TBB workers, which stay awake from one kernel to the next.
///
/// TBB does not promise that a worker ever arrives, so nobody waits for one: members claim tasks
/// from counters, and the caller alone can finish them all.
class Team {
 public:
  /// Runs the tasks from `first` up to `last`. `member` is below the size of the team.
  using Work = std::function<void(int member, std::int64_t first, std::int64_t last)>;

  /// Tasks that are claimed `grain` at a time. `work` must not throw.
  struct Job {
    std::int64_t tasks = 0;
    std::int64_t grain = 1;
    Work work;
  };
  static constexpr std::size_t kMostJobs = 4;

  /// Memory of which each of a job's tasks reads the next piece.
  struct Stream {
    const char* data = nullptr;
    std::int64_t bytes = 0;
    std::int64_t tasks = 0;
    std::int64_t room = 0;  ///< The bytes that a core's cache can hold until they are read.
  };

  explicit Team(int size) : size_(size) {}
  ~Team() { dismiss(); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int size() const { return size_; }

  /// Returns when all tasks are done. A member goes on from one job to the next without waiting.
  void run(std::span<const Job> jobs, Interruptible interruptible = Interruptible::yes);
  void run(std::int64_t tasks, std::int64_t grain, const Work& work,
           Interruptible interruptible = Interruptible::yes) {
    const Job job{tasks, grain, std::cref(work)};
    run({&job, 1}, interruptible);
  }

  /// From the end of the next run() on, a member that has to wait fetches the start of its share
  /// of this stream, so that memory stays busy.
  void expect(const Stream& stream) { expected_ = stream; }

  /// Lets the workers go, to leave the cores to others. The next run() calls them back.
  void dismiss();

 private:
  class Board;
  class Vacancies;

  int size_;
  Stream expected_;
  std::shared_ptr<Board> board_;
};

}  // namespace tilestitch
