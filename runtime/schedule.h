#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/locks.h"
#include "runtime/arena_layout.h"
#include "runtime/plan.h"

namespace tilestitch {

namespace cuda {
class Replays;
}

/// When each buffer of a plan is in use, and where it lies for given sizes.
///
/// An action that measures a symbol ends a phase. Each phase has an arena of its own, which is laid
/// out when the phase starts and its sizes are known. Most plans are one phase.
class Schedule {
 public:
  /// One phase, worked out for one value of each symbol.
  struct Layout {
    struct Buffer {
      Sizes shape;
      Sizes strides;
    };
    struct Launch {
      Sizes sizes;
      Division<std::int64_t> division;
      bool touches_update = false;  ///< Whether one of its buffers is an input that changes.
    };
    /// Filled in when a call first gets to it, as only then are its kernels there.
    struct Subgraph {
      std::atomic<bool> is_ready{false};
      std::vector<Launch> launches;
      std::int64_t scratch_bytes = 0;
      std::shared_ptr<cuda::Replays> replays;
    };

    std::vector<Buffer> buffers;  ///< By slot, like the arena's offsets.
    ArenaLayout arena;
    std::size_t first_step = 0;
    std::vector<Subgraph> subgraphs;  ///< By step, from the first.
  };

  struct Use {
    int phase = -1;
    int slot = 0;
    /// Time counts launches and actions.
    int first_time = 0;
    int last_time = 0;
    bool is_written_in_place = false;  ///< It is an input, and a kernel updates it.
  };

  explicit Schedule(const Plan& plan);

  const Use& use_of(int buffer) const { return uses_[buffer]; }
  std::shared_ptr<Layout> layout_for(std::size_t phase, const Bindings& symbols) const;

 private:
  struct Phase {
    std::size_t first_step = 0;
    std::size_t steps = 0;
    std::vector<int> buffers{};
    mutable std::map<Bindings, std::shared_ptr<Layout>> layouts{};
  };

  void touch(const std::vector<int>& buffers, int time);
  std::shared_ptr<Layout> lay_out(const Phase& phase, const Bindings& symbols) const;

  const Plan& plan_;
  std::vector<Use> uses_;
  std::vector<Phase> phases_;
  mutable Mutex mutex_;
};

}  // namespace tilestitch
