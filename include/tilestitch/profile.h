#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilestitch/options.h"

namespace tilestitch {

class LaunchLog;

/// What no kernel can beat on this machine.
struct Limits {
  double flops_per_second = 0;  ///< Multiply-adds in f32, each counted as two.
  double bytes_per_second = 0;  ///< Reading from main memory. Caches are faster.
  /// Multiply-adds of the CPU's engines for int8 and for bf16, counted likewise. 0 without one.
  double int8_ops_per_second = 0;
  double bf16_flops_per_second = 0;
};

/// Takes a second or so, on the target and the threads that `options` names.
Limits measure_limits(const Options& options = {});

/// Times each kernel that any thread launches, from its construction until stop().
class Profile {
 public:
  /// Each number is a sum over the kernel's launches.
  struct Kernel {
    std::string name;
    std::int64_t launches = 0;
    double seconds = 0;
    double flops = 0;  ///< Of matrix products and attention.
    double bytes = 0;
  };

  Profile();
  void stop();

  /// The costliest first.
  std::vector<Kernel> kernels() const;
  /// Time, GFLOP/s, GB/s and the floor's share of the time, for each kernel.
  std::string table(const Limits& limits = measure_limits()) const;
  /// JSON for Perfetto or chrome://tracing.
  std::string chrome_trace() const;

 private:
  std::shared_ptr<LaunchLog> log_;
};

}  // namespace tilestitch
