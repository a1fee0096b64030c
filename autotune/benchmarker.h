#pragma once

#include <functional>
#include <limits>

#include "codegen/kernel_store.h"
#include "runtime/engine.h"
#include "tilestitch/sizes.h"

namespace tilestitch::autotune {

/// One kernel, to be launched again and again.
struct Launches {
  const LoadedKernel& code;
  Division<std::int64_t> division;
  const Sizes& sizes;
  /// Gives the buffers for the next launch.
  std::function<const std::vector<void*>&()> next_buffers;
  int count = 1;
};

/// How one back end measures.
struct Benchmarker {
  /// The seconds for each of the launches. Their faults are dropped.
  double (*time)(Device device, Team& team, const Launches& launches);
  /// A device with a clock of its own, which nobody shares, needs few launches and few rounds of
  /// them.
  int most_launches;
  int most_rounds;
  /// The best of several short runs, in operations a second: f32 on a CPU, and bf16 on a GPU.
  double (*peak_flops)(const codegen::KernelStore& store, int threads);
  /// The same for any one engine. Null if the back end cannot tell.
  double (*peak_ops)(const codegen::KernelStore& store, int threads,
                     const Engine& engine) = nullptr;
  /// The best of several ways to read memory that no cache can hold, in bytes a second.
  double (*bandwidth)(const codegen::KernelStore& store, int threads);
};

extern const Benchmarker TILESTITCH_BACKENDS;

inline const Benchmarker& benchmarker_of(const Target& target) {
  static constexpr ByBackend<Benchmarker> kBenchmarkers{TILESTITCH_BACKENDS};
  return kBenchmarkers[static_cast<int>(target.backend)];
}

}  // namespace tilestitch::autotune
