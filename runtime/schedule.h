#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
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
///
/// A model's layers repeat a few kinds of buffers and launches. Only those kinds are worked out for
/// new sizes, so a length that grows with each token costs next to nothing.
class Schedule {
 public:
  /// One phase, worked out for one value of each symbol.
  struct Layout {
    struct Buffer {
      Sizes shape;
      Sizes strides;
      std::int64_t bytes = 0;  ///< Of an input or a temporary, from its first element to its last.
    };
    struct Launch {
      Sizes sizes;
      Division<std::int64_t> division;
      bool touches_update = false;  ///< Whether one of its buffers is an input that changes.
    };
    /// Filled in when a call first gets to it, as only then are its kernels there.
    struct Subgraph {
      std::atomic<bool> is_ready{false};
      std::vector<Launch> kinds;
      std::span<const int> kind_of_launch;
      std::int64_t scratch_bytes = 0;
      std::shared_ptr<cuda::Replays> replays;

      const Launch& operator[](std::size_t launch) const { return kinds[kind_of_launch[launch]]; }
    };

    std::vector<Buffer> buffers;  ///< By kind.
    std::shared_ptr<const ArenaLayout> arena;
    std::size_t first_step = 0;
    std::vector<Subgraph> subgraphs;  ///< By step, from the first.
  };

  struct Use {
    int phase = -1;
    int slot = 0;  ///< Among the arena's offsets.
    int kind = 0;
    /// Time counts launches and actions.
    int first_time = 0;
    int last_time = 0;
    bool is_temporary = false;
    bool is_written_in_place = false;  ///< It is an input, and a kernel updates it.
  };

  explicit Schedule(const Plan& plan);

  const Use& use_of(int buffer) const { return uses_[buffer]; }
  bool touches_update(const Plan::Launch& launch) const;
  /// For each launch of that step. Kinds are numbered in the order that they appear.
  std::span<const int> kinds_of_launches(std::size_t step) const { return launch_kinds_[step]; }
  std::shared_ptr<Layout> layout_for(std::size_t phase, const Bindings& symbols) const;

 private:
  struct Phase {
    std::size_t first_step = 0;
    std::size_t steps = 0;
    std::vector<int> buffers{};
    std::vector<int> examples{};  ///< A buffer of each kind.
    mutable std::map<Bindings, std::shared_ptr<Layout>> layouts{};
    /// By the bytes that each kind of temporary has room for.
    mutable std::map<Sizes, std::shared_ptr<const ArenaLayout>> arenas{};
  };

  void touch(const std::vector<int>& buffers, int since, int time);
  void find_kinds();
  std::shared_ptr<Layout> lay_out(const Phase& phase, const Bindings& symbols) const;
  std::shared_ptr<const ArenaLayout> arena_for(const Phase& phase, const Sizes& room) const;

  const Plan& plan_;
  std::vector<Use> uses_;
  std::vector<Phase> phases_;
  std::vector<std::vector<int>> launch_kinds_;  ///< By step.
  mutable Mutex mutex_;
};

}  // namespace tilestitch
