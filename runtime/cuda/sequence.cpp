#include "runtime/cuda/sequence.h"

#include <optional>

#include "runtime/cuda/fault_watch.h"
#include "runtime/cuda/module.h"
#include "runtime/cuda/replays.h"
#include "runtime/launch_log.h"

namespace tilestitch::cuda {
namespace {

class Runner {
 public:
  explicit Runner(const Sequence& sequence)
      : sequence_(sequence),
        scratch_(sequence.sized.scratch_bytes, sequence.device, sequence.host),
        queue_(sequence.device) {
    for (const Plan::Launch& step : sequence.subgraph.launches) {
      for (const int buffer : step.buffers)
        addresses_.push_back(sequence.buffers.address_of(buffer));
    }
    // Within the caller's own CUDA graph nobody is there to throw.
    if (queue_.is_capturing()) return;
    is_free_to_wait_ = true;
    for (std::size_t i = 0; i < sequence_.subgraph.launches.size(); ++i) {
      if (sequence_.sized[i].division.on_gpu.can_fault) faulting_ = i + 1;
    }
    if (faulting_ == 0) return;
    char* end = scratch_.data() + sequence_.sized.scratch_bytes;
    watch_.emplace(queue_, reinterpret_cast<Fault*>(end) - 1);
  }

  void run() {
    const std::size_t all = sequence_.subgraph.launches.size();
    if (is_free_to_wait_ && LaunchLog::is_any_open()) {
      sequence_.before_waiting();
      while (next_ < all) enqueue_and_log();
    } else if (is_free_to_wait_ && sequence_.sized.replays && all > 1) {
      std::vector<void*> key = addresses_;
      key.push_back(scratch_.data());
      sequence_.sized.replays->run(queue_, key, [&](Handle stream) {
        next_ = used_ = 0;
        enqueue(stream, all);
      });
      next_ = all;
    }
    enqueue(queue_.stream(), faulting_);
    if (watch_) watch_->send();
    enqueue(queue_.stream(), all);
    if (!watch_) return;
    sequence_.before_waiting();
    const auto [fault, launch] = watch_->receive();
    raise_if_set(fault, sequence_.subgraph.launches.at(launch).suspects);
  }

 private:
  void enqueue(Handle stream, std::size_t end) {
    for (; next_ < end; ++next_) {
      const Plan::Launch& step = sequence_.subgraph.launches[next_];
      const auto& [sizes, division, touches_update] = sequence_.sized[next_];
      // After a fault, no later launch may change the caller's tensors.
      const bool looks = watch_ && (division.on_gpu.can_fault || touches_update);
      launch(stream, queue_.device(), sequence_.kernels[step.kernel].code, division.on_gpu,
             {addresses_.data() + used_, step.buffers.size()}, sizes, scratch_.data(),
             {looks ? watch_->record() : nullptr, static_cast<std::int64_t>(next_)});
      used_ += step.buffers.size();
    }
  }

  void enqueue_and_log() {
    const ReadyKernel& kernel = sequence_.kernels[sequence_.subgraph.launches[next_].kernel];
    const Sizes& sizes = sequence_.sized[next_].sizes;
    const std::chrono::duration<double> took(
        time_on_gpu(queue_, [&] { enqueue(queue_.stream(), next_ + 1); }));
    LaunchLog::add(kernel, sizes, std::chrono::ceil<LaunchLog::Clock::duration>(took));
  }

  const Sequence& sequence_;
  Workspace scratch_;  ///< If a launch can fault, it ends with room for that.
  Queue queue_;
  std::vector<void*> addresses_;  ///< The buffers of one launch after another.
  bool is_free_to_wait_ = false;
  std::size_t faulting_ = 0;  ///< The launches up to the last that can fault.
  std::optional<FaultWatch> watch_;
  std::size_t next_ = 0;
  std::size_t used_ = 0;  ///< Of the addresses.
};

}  // namespace

void run(const Sequence& sequence) {
  Runner(sequence).run();
  std::ranges::for_each(sequence.subgraph.launches, sequence.retire);
}

}  // namespace tilestitch::cuda
