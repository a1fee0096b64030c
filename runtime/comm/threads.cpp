#include "runtime/comm/threads.h"

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/check.h"
#include "base/interruption.h"
#include "base/placements.h"
#include "runtime/comm/waiting.h"
#include "runtime/cpu/affinity.h"
#include "runtime/cpu/threads.h"

namespace tilestitch {
namespace {

/// Ranks leave their operands here. Each then reads those of its group, so none waits twice.
struct Rendezvous {
  struct Round {
    std::vector<Tensor> operands;
    std::atomic<std::size_t> arrived{0};
  };

  /// Whether `is_done` came true in time, or else a rank has failed.
  template <class IsDone>
  bool await(Deadline deadline, const IsDone& is_done) {
    const auto is_over = [&] { return is_done() || has_failed; };
    // Waking a thread takes longer than most of these waits.
    const auto patience =
        Deadline::clock::now() + std::chrono::milliseconds(has_a_core_for_each ? 5 : 0);
    while (!is_over() && Deadline::clock::now() < patience) std::this_thread::yield();
    if (is_over()) return true;
    for (Deadline now = Deadline::clock::now(); now < deadline; now = Deadline::clock::now()) {
      poll_interruption();
      std::unique_lock lock(mutex);
      if (changed.wait_until(lock, now + kBetweenLooks, is_over)) return true;
    }
    return false;
  }

  bool has_a_core_for_each = false;
  std::mutex mutex;
  std::condition_variable changed;
  /// By mesh axis, the group's first rank, and the count of its collectives so far.
  std::map<std::array<std::int64_t, 3>, std::shared_ptr<Round>> open;
  std::exception_ptr failure;
  std::atomic<bool> has_failed{false};
  std::atomic<std::int64_t> finished{0};
};

class ThreadTransfer : public Transfer {
 public:
  ThreadTransfer(Rendezvous& rendezvous, std::shared_ptr<Rendezvous::Round> round,
                 std::int64_t member, const Exchange& exchange, Tensor result)
      : rendezvous_(rendezvous),
        round_(std::move(round)),
        member_(member),
        exchange_(exchange),
        result_(std::move(result)) {}

  bool wait(Deadline deadline) override {
    const auto is_full = [&] { return round_->arrived == round_->operands.size(); };
    if (!rendezvous_.await(deadline, is_full)) return false;
    if (!is_full()) fail<Error>("another rank has stopped");
    std::vector<const void*> operands;
    for (const Tensor& it : round_->operands) {
      ensure(bytes_in(it) == bytes_in(round_->operands[member_]), "the ranks are out of step");
      operands.push_back(it.raw_data());
    }
    deliver(exchange_, std::move(operands), member_, result_);
    return true;
  }

 private:
  Rendezvous& rendezvous_;
  std::shared_ptr<Rendezvous::Round> round_;
  std::int64_t member_;
  Exchange exchange_;
  Tensor result_;
};

class ThreadGroup : public Group {
 public:
  ThreadGroup(Rendezvous& rendezvous, const Sizes& mesh, std::int64_t position, std::int64_t axis)
      : rendezvous_(rendezvous),
        size_(mesh[axis]),
        member_(coordinate_of(position, mesh)[axis]),
        first_(position - member_ * contiguous_strides(to_shape(mesh))[axis].constant()) {}

  std::int64_t size() const override { return size_; }
  bool can_reduce(Combiner /*combiner*/, DType /*dtype*/) const override { return true; }

  std::unique_ptr<Transfer> start(const Exchange& exchange, const Tensor& operand,
                                  const Tensor& result) override {
    const std::scoped_lock lock(rendezvous_.mutex);
    const auto entry = rendezvous_.open
                           .try_emplace({exchange.mesh_axis, first_, count_++},
                                        std::make_shared<Rendezvous::Round>())
                           .first;
    const std::shared_ptr<Rendezvous::Round> round = entry->second;
    round->operands.resize(size_);
    round->operands[member_] = operand;
    if (++round->arrived == round->operands.size()) {
      rendezvous_.open.erase(entry);
      rendezvous_.changed.notify_all();
    }
    return std::make_unique<ThreadTransfer>(rendezvous_, round, member_, exchange, result);
  }

 private:
  Rendezvous& rendezvous_;
  std::int64_t size_;
  std::int64_t member_;
  std::int64_t first_;
  std::int64_t count_ = 0;
};

}  // namespace

void run_ranks_in_threads(const Sizes& mesh, std::chrono::seconds timeout,
                          const std::function<void(std::int64_t, const Communicator&)>& body) {
  Rendezvous rendezvous;
  rendezvous.has_a_core_for_each = ranks_in(mesh) <= usable_threads(0);
  const auto guarded = [&](const auto& action) {
    try {
      const StopWhen stops(rendezvous.has_failed);
      action();
    } catch (...) {
      const std::scoped_lock lock(rendezvous.mutex);
      if (!rendezvous.failure) rendezvous.failure = std::current_exception();
      rendezvous.has_failed = true;
      rendezvous.changed.notify_all();
    }
  };
  const auto run_rank = [&](std::int64_t position) {
    Communicator communicator{{}, timeout};
    for (const std::int64_t axis : all_axes(std::ssize(mesh))) {
      communicator.groups.push_back(
          std::make_shared<ThreadGroup>(rendezvous, mesh, position, axis));
    }
    body(position, communicator);
    const std::scoped_lock lock(rendezvous.mutex);
    if (++rendezvous.finished == ranks_in(mesh)) rendezvous.changed.notify_all();
  };
  {
    std::vector<std::jthread> others;
    guarded([&] {
      for (std::int64_t position = 1; position < ranks_in(mesh); ++position) {
        others.emplace_back([&, position] {
          guarded([&] {
            undo_openmp_binding();
            run_rank(position);
          });
        });
      }
      run_rank(0);
      // Unlike a join, this notices Ctrl-C.
      rendezvous.await(Deadline::max(), [&] { return rendezvous.finished == ranks_in(mesh); });
    });
  }
  if (rendezvous.failure) std::rethrow_exception(rendezvous.failure);
}

}  // namespace tilestitch
