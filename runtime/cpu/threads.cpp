#include "runtime/cpu/threads.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "base/interruption.h"
#include "base/locks.h"
#include "base/stopwatch.h"
#include "runtime/cpu/affinity.h"
#include "runtime/cpu/quotas.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace {

std::atomic<bool> workers_lost_in_fork{false};

int available_cpus() {
  static const int cpus = [] {
    const int allowed = cpus_behind_openmp_binding().value_or(tbb::info::default_concurrency());
    const auto quota = Cgroups::of_this_process().cpu_limit();
    return static_cast<int>(std::min<std::int64_t>(allowed, quota.value_or(allowed)));
  }();
  return cpus;
}

/// Call this before work goes to another thread.
void watch_forks() {
  [[maybe_unused]] static const int handler =
      pthread_atfork(nullptr, nullptr, [] { workers_lost_in_fork = true; });
}

#ifdef __SANITIZE_THREAD__
// TSan cannot see how the prebuilt oneTBB hands work over, so plain threads stand in for the
// workers.
template <class Task>
void start_on_worker(const Task& task) {
  std::thread(task).detach();
}

template <class Lane>
void run_lanes(int lanes, const Lane& lane) {
  std::vector<std::future<void>> others;
  for (int i = 1; i < lanes; ++i) others.push_back(std::async(std::launch::async, lane, i));
  lane(0);
  for (std::future<void>& it : others) it.get();
}
#else
/// Gives TBB all the CPUs where it would count and use only those of the bound main thread.
class Unbinder : public tbb::task_scheduler_observer {
 public:
  explicit Unbinder(tbb::task_arena& arena) : task_scheduler_observer(arena) { observe(); }

  void on_scheduler_entry(bool is_worker) override {
    thread_local bool is_done = false;
    if (is_worker && !std::exchange(is_done, true)) undo_openmp_binding();
  }

 private:
  tbb::global_control limit_{tbb::global_control::max_allowed_parallelism,
                             static_cast<std::size_t>(available_cpus())};
};

tbb::task_arena& workers() {
  struct Workers {
    tbb::task_arena arena{available_cpus()};
    std::unique_ptr<Unbinder> unbinder =
        cpus_behind_openmp_binding() ? std::make_unique<Unbinder>(arena) : nullptr;
  };
  static auto* const instance = new Workers;  // Never destroyed: calls may outlast main().
  return instance->arena;
}

template <class Task>
void start_on_worker(const Task& task) {
  workers().enqueue(task);
}

template <class Lane>
void run_lanes(int lanes, const Lane& lane) {
  // A caller that took another's lane while it waits would hand that one its own Ctrl-C.
  workers().execute(
      [&] { tbb::this_task_arena::isolate([&] { tbb::parallel_for(0, lanes, lane); }); });
}
#endif

/// Fetches the start of some memory into this core's caches, a little at a time.
class ReadAhead {
 public:
  void aim(const char* start, std::ptrdiff_t bytes) {
    if (std::exchange(start_, start) == start) return;
    next_ = start;
    left_ = bytes;
  }

  /// Returns whether there was anything to do.
  bool step() {
    constexpr std::ptrdiff_t kStep = 8 * kAlignment;
    if (left_ < kStep) return false;
    for (std::ptrdiff_t at = 0; at < kStep; at += kAlignment) __builtin_prefetch(next_ + at, 0, 2);
    next_ += kStep;
    left_ -= kStep;
    return true;
  }

 private:
  const char* start_ = nullptr;
  const char* next_ = nullptr;
  std::ptrdiff_t left_ = 0;
};

template <class Condition>
void spin_until(const Condition& done, ReadAhead& ahead) {
  constexpr int kSpinsBeforeYielding = 2000;
  for (int spins = 0; !done();) {
    if (ahead.step()) continue;
    if (spins == kSpinsBeforeYielding) std::this_thread::yield();
    spins = std::min(spins + 1, kSpinsBeforeYielding);
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

int usable_threads(int wanted) {
  if (workers_lost_in_fork) return 1;
  return wanted == 0 ? available_cpus() : std::min(wanted, available_cpus());
}

void parallel_for(int count, int threads, const std::function<void(int)>& body) {
  std::atomic<int> next{0};
  const auto drain = [&](int /*lane*/) {
    try {
      for (int i = next++; i < count; i = next++) {
        poll_interruption();
        body(i);
      }
    } catch (...) {
      next = count;  // The other lanes stop too.
      throw;
    }
  };
  const int lanes = std::min(count, usable_threads(threads));
  if (lanes <= 1) {
    drain(0);
  } else {
    watch_forks();
    run_lanes(lanes, drain);
  }
}

/// Where the caller posts work. Workers share its ownership, since one may arrive very late.
class Team::Board {
 public:
  explicit Board(int members) : members_(members), shares_(members * kMostJobs) {}

  void run(std::span<const Job> jobs, const Stream& expected, Interruptible interruptible) {
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      for (int member = 0; member < members_; ++member) {
        // The new round publishes them, and until then their lines can be fetched side by side.
        share_of(job, member)
            .next.store(first_task(jobs[job].tasks, member), std::memory_order_relaxed);
        share_of(job, member).end = first_task(jobs[job].tasks, member + 1);
      }
    }
    jobs_ = jobs;
    expected_ = expected;
    ++round_;
    try {
      take_part(0, callers_ahead_, interruptible);
    } catch (...) {
      for (Share& share : shares_) share.next = share.end;
      close_round();
      throw;
    }
    close_round();
  }

  void serve(int member) {
    ReadAhead ahead;
    std::int64_t round = 0;
    for (std::int64_t served = 0;; served = round) {
      const auto is_called = [&] {
        round = round_;
        return round == kDismissed || (round != served && round % 2 == 1);
      };
      spin_until(is_called, ahead);
      if (round == kDismissed) return;
      ++busy_;
      // The caller closes a round before it looks at busy_, so one of the two sees the other.
      if (round_ == round) take_part(member, ahead, Interruptible::no);
      --busy_;
    }
  }

  void dismiss() { round_ = kDismissed; }

 private:
  /// A member starts on a contiguous share of its own, which keeps its data in its own caches.
  struct alignas(kAlignment) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  Share& share_of(std::size_t job, int member) { return shares_[job * members_ + member]; }
  std::int64_t first_task(std::int64_t tasks, int member) const {
    return tasks * member / members_;
  }

  void close_round() {
    ++round_;
    spin_until([&] { return busy_ == 0; }, callers_ahead_);
  }

  void take_part(int member, ReadAhead& ahead, Interruptible interruptible) {
    const auto& [data, bytes, tasks, room] = expected_;
    const auto start_of = [&](int whose) {
      return tasks > 0 ? data + bytes / tasks * first_task(tasks, whose) : nullptr;
    };
    ahead.aim(start_of(member), std::min(start_of(member + 1) - start_of(member), room));
    for (int turn = 0; turn < members_; ++turn) {
      for (std::size_t job = 0; job < jobs_.size(); ++job)
        claim_all(jobs_[job], share_of(job, (member + turn) % members_), member, interruptible);
    }
  }

  static void claim_all(const Job& job, Share& share, int member, Interruptible interruptible) {
    for (auto first = share.next.fetch_add(job.grain); first < share.end;
         first = share.next.fetch_add(job.grain)) {
      job.work(member, first, std::min(first + job.grain, share.end));
      if (interruptible == Interruptible::yes) poll_interruption();
    }
  }

  static constexpr std::int64_t kDismissed = -1;

  std::atomic<std::int64_t> round_{0};  ///< Odd while work is on offer.
  std::atomic<int> busy_{0};
  int members_;
  std::span<const Job> jobs_;
  Stream expected_;
  std::vector<Share> shares_;
  alignas(kAlignment) ReadAhead callers_ahead_;
};

/// The places in teams that wait for a worker. TBB cannot take a task back, so if each place were a
/// task, those of finished calls would pile up while the workers are busy.
class Team::Vacancies {
 public:
  void post(const std::shared_ptr<Board>& board, int members) {
    for (int missing = add(board, members); missing > 0; --missing) {
      start_on_worker([this] {
        for (Vacancy it = take(); it.member != 0; it = take()) {
          if (const auto joined = it.board.lock()) joined->serve(it.member);
          linger();
        }
      });
    }
  }

 private:
  struct Vacancy {
    std::weak_ptr<Board> board;
    int member = 0;
  };

  /// Returns how many more workers must be called.
  int add(const std::shared_ptr<Board>& board, int members) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(open_, [](const Vacancy& it) { return it.board.expired(); });
    for (int member = 1; member < members; ++member) open_.push_back({board, member});
    const int missing = std::max(0, static_cast<int>(open_.size()) - called_);
    called_ += missing;
    is_any_open_ = true;
    return missing;
  }

  /// A caller that generates text is back in a moment, and then need not wake anybody.
  void linger() {
    constexpr double kSeconds = 200e-6;
    {
      const std::scoped_lock lock(mutex_);
      ++called_;
    }
    for (const Stopwatch stopwatch; !is_any_open_ && stopwatch.seconds() < kSeconds;)
      std::this_thread::yield();
  }

  Vacancy take() {
    const std::scoped_lock lock(mutex_);
    --called_;
    is_any_open_ = open_.size() > 1;
    if (open_.empty()) return {};
    Vacancy first = std::move(open_.front());
    open_.erase(open_.begin());
    return first;
  }

  Mutex mutex_;
  std::vector<Vacancy> open_;
  std::atomic<bool> is_any_open_{false};
  int called_ = 0;  ///< Workers that have yet to arrive, or that linger.
};

void Team::run(std::span<const Job> jobs, Interruptible interruptible) {
  const auto is_small = [](const Job& job) { return job.tasks <= job.grain; };
  if (size_ == 1 || std::ranges::all_of(jobs, is_small)) {
    for (const auto& [tasks, grain, work] : jobs) {
      for (std::int64_t first = 0; first < tasks; first += grain) {
        work(0, first, std::min(first + grain, tasks));
        if (interruptible == Interruptible::yes) poll_interruption();
      }
    }
    return;
  }
  if (!board_) {
    watch_forks();
    board_ = std::make_shared<Board>(size_);
    static auto* const vacancies = new Vacancies;  // Workers may outlast main().
    vacancies->post(board_, size_);
  }
  board_->run(jobs, expected_, interruptible);
}

void Team::dismiss() {
  if (board_) board_->dismiss();
  board_ = nullptr;
}

}  // namespace tilestitch
