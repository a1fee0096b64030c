#include "runtime/cpu/sequence.h"

#include <array>
#include <optional>

#include "base/interruption.h"
#include "runtime/cpu/targets.h"
#include "runtime/launch_log.h"

namespace tilestitch::cpu {
namespace {

/// Runs a subgraph in rounds, each of one launch and those that join it.
class Rounds {
 public:
  explicit Rounds(const Sequence& sequence)
      : sequence_(sequence),
        launches_(sequence.subgraph.launches),
        team_(sequence.team),
        scratch_(sequence.buffers.scratch(team_.size() * sequence.sized.scratch_bytes)) {}

  void run() {
    for (std::size_t first = 0, end = 0; first < launches_.size(); first = end) {
      poll_interruption();
      // A profile times each kernel, and guard pages watch each one's scratch memory.
      const bool is_logged = LaunchLog::is_any_open();
      const bool may_join = !is_logged && !sequence_.buffers.are_guarded();
      for (++end; may_join && end < launches_.size() && launches_[end].joins_previous;) ++end;
      expect_stream_from(end);
      const auto start = is_logged ? LaunchLog::Clock::now() : LaunchLog::Clock::time_point();
      run_round(first, end);
      if (is_logged) {
        LaunchLog::add(sequence_.kernels[launches_[first].kernel], sequence_.sized[first].sizes,
                       LaunchLog::Clock::now() - start);
      }
      for (std::size_t i = first; i < end; ++i) sequence_.retire(launches_[i]);
      sequence_.make_progress();
    }
  }

 private:
  void expect_stream_from(std::size_t position) {
    if (streaming_ >= position) return;
    streaming_ = position;
    while (streaming_ < launches_.size() && launches_[streaming_].streamed == Plan::kNone)
      ++streaming_;
    if (streaming_ == launches_.size()) return team_.expect({});
    const int buffer = launches_[streaming_].streamed;
    team_.expect({static_cast<const char*>(sequence_.buffers.address_of(buffer)),
                  sequence_.buffers.bytes_in(buffer), sequence_.sized[streaming_].division.tasks,
                  host_l2_bytes() / 2});
  }

  void run_round(std::size_t first, std::size_t end) {
    const bool is_guarded = sequence_.buffers.are_guarded();
    const std::int64_t stride =
        is_guarded ? sequence_.sized[first].division.scratch_bytes : sequence_.sized.scratch_bytes;
    const Arena guarded(is_guarded ? team_.size() * stride : 0);
    auto interruptible = Interruptible::yes;
    std::vector<void*>& addresses = sequence_.buffers.address_list();
    addresses.clear();
    for (std::size_t i = first; i < end; ++i) {
      for (const int buffer : launches_[i].buffers)
        addresses.push_back(sequence_.buffers.address_of(buffer));
    }
    void* const* next = addresses.data();
    for (std::size_t i = first; i < end; next += launches_[i++].buffers.size()) {
      const auto& [sizes, division, touches_update] = sequence_.sized[i];
      KernelJob& kernel = kernels_.at(i - first).emplace(
          sequence_.kernels[launches_[i].kernel].code.entry, next, sizes.data(),
          is_guarded ? guarded.data() : scratch_, stride);
      jobs_.at(i - first) = {division.tasks, division.grain, std::ref(kernel)};
      // As in eager PyTorch, a tensor that is updated in place gets all of its new value or none.
      if (touches_update) interruptible = Interruptible::no;
    }
    team_.run({jobs_.data(), end - first}, interruptible);
    for (std::size_t i = first; i < end; ++i)
      raise_if_set(kernels_.at(i - first).value().fault(), launches_[i].suspects);
  }

  const Sequence& sequence_;
  const std::vector<Plan::Launch>& launches_;
  Team& team_;
  char* scratch_;
  std::size_t streaming_ = 0;  ///< The launch whose weights the team expects.
  std::array<std::optional<KernelJob>, Team::kMostJobs> kernels_;
  std::array<Team::Job, Team::kMostJobs> jobs_;
};

}  // namespace

void run(const Sequence& sequence) { Rounds(sequence).run(); }

}  // namespace tilestitch::cpu
