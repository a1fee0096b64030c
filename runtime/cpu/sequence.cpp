#include "runtime/cpu/sequence.h"

#include "base/interruption.h"
#include "runtime/launch_log.h"

namespace tilestitch::cpu {

void run(const Sequence& sequence) {
  CallBuffers& buffers = sequence.buffers;
  Team& team = sequence.team;
  const Arena shared(team.size() * sequence.sized.scratch_bytes);
  std::vector<void*> addresses;
  for (std::size_t i = 0; i < sequence.subgraph.launches.size(); ++i) {
    const Plan::Launch& step = sequence.subgraph.launches[i];
    const auto& [sizes, division, touches_update] = sequence.sized.launches[i];
    const ReadyKernel& kernel = sequence.kernels[step.kernel];
    poll_interruption();
    addresses.clear();
    addresses.reserve(step.buffers.size());
    for (const int buffer : step.buffers) addresses.push_back(buffers.address_of(buffer));
    const Arena guarded(buffers.are_guarded() ? team.size() * division.scratch_bytes : 0);
    char* scratch = (buffers.are_guarded() ? guarded : shared).data();

    const bool is_logged = LaunchLog::is_any_open();
    const auto start = is_logged ? LaunchLog::Clock::now() : LaunchLog::Clock::time_point();
    // As in eager PyTorch, a tensor that is updated in place gets all of its new value or none.
    const auto interruptible = touches_update ? Interruptible::no : Interruptible::yes;
    raise_if_set(launch(team, kernel.code.entry, division, addresses.data(), sizes.data(), scratch,
                        interruptible),
                 step.suspects);
    if (is_logged) LaunchLog::add(kernel, sizes, LaunchLog::Clock::now() - start);
    sequence.retire(step);
    sequence.make_progress();
  }
}

}  // namespace tilestitch::cpu
