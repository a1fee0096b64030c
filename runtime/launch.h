#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/sym.h"
#include "runtime/cpu/threads.h"
#include "runtime/cuda/work.h"
#include "tilestitch/origin.h"

namespace tilestitch {

/// What a kernel reports in place of throwing. kernels/common.h has the kernels' side of it.
struct Fault {
  enum Kind : std::int64_t { none, bad_index, division_by_zero };  // NOLINT(performance-enum-size)

  Kind kind = none;
  std::int64_t index = 0;
  std::int64_t extent = 0;
};

/// What ends a message about one of these calls: " (a, or b)", or nothing.
std::string blaming(const std::vector<Origin>& suspects);

/// Throws the exception that `fault` stands for, if any, and names the `suspects`.
void raise_if_set(const Fault& fault, const std::vector<Origin>& suspects);

/// A kernel runs its tasks from `first` up to `last`. `scratch` is the calling thread's alone.
using KernelEntry = void (*)(void* const* buffers, const std::int64_t* sizes, std::int64_t first,
                             std::int64_t last, char* scratch, Fault* fault);

/// Machine code, which is unloaded with the last copy of this.
struct LoadedKernel {
  KernelEntry entry = nullptr;  ///< On a GPU there is none, and `code` is a cuda::Module.
  std::shared_ptr<void> code;
};

/// How a kernel's work divides, in terms of its sizes.
template <class Size>
struct Division {
  Size tasks = 0;
  Size grain = 1;          ///< The fewest tasks that are worth a claim.
  Size scratch_bytes = 0;  ///< For each thread of a CPU, or for the whole GPU.
  cuda::Work<Size> on_gpu{};
};

/// All that it takes to launch a kernel at any sizes.
struct ReadyKernel {
  LoadedKernel code;
  Division<Sym> division;
  /// These are for the profiler.
  std::string name{};
  Sym flops{};
  Sym bytes{};
};

Division<std::int64_t> evaluate(const Division<Sym>& division, const Bindings& sizes);

/// A kernel with its arguments, as a job for a team.
class KernelJob {
 public:
  /// Each member has its scratch memory `scratch_stride` after the last one's.
  KernelJob(KernelEntry entry, void* const* buffers, const std::int64_t* sizes, char* scratch,
            std::int64_t scratch_stride)
      : entry_(entry),
        buffers_(buffers),
        sizes_(sizes),
        scratch_(scratch),
        scratch_stride_(scratch_stride) {}

  void operator()(int member, std::int64_t first, std::int64_t last);

  /// The first that a task has met.
  const Fault& fault() const { return fault_; }

 private:
  KernelEntry entry_;
  void* const* buffers_;
  const std::int64_t* sizes_;
  char* scratch_;
  std::int64_t scratch_stride_;
  std::atomic_flag has_fault_;
  Fault fault_;
};

/// Runs a kernel. `scratch` holds division.scratch_bytes for each member of the team.
Fault launch(Team& team, KernelEntry entry, const Division<std::int64_t>& division,
             void* const* buffers, const std::int64_t* sizes, char* scratch);

}  // namespace tilestitch
