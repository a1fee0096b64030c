#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilestitch/options.h"

namespace tilestitch {
/// @addtogroup profiling
/// @{

class LaunchLog;

/// This machine's peak rates, which no kernel can beat.
struct Limits {
  double flops_per_second = 0;  ///< Multiply-adds in f32, each counted as two.
  double bytes_per_second = 0;  ///< Reading from main memory. Caches are faster.
  /// Multiply-adds in int8, counted likewise. 0 if the CPU has no engine for int8.
  double int8_ops_per_second = 0;
  /// Multiply-adds in bf16, counted likewise. 0 if the CPU has no engine for bf16.
  double bf16_flops_per_second = 0;
};

/// Measures the peak rates for the target and the threads in `options`. It takes a second or so.
Limits measure_limits(const Options& options = {});

/// Times each kernel that any thread launches, from its construction until stop().
class Profile {
 public:
  /// One kernel's totals over all its launches.
  struct Kernel {
    /// A few words on what the kernel computes.
    std::string name;
    /// How often it ran.
    std::int64_t launches = 0;
    /// How long it ran.
    double seconds = 0;
    double flops = 0;  ///< The operations of its matrix products and attention.
    /// The least that it had to read and write.
    double bytes = 0;
  };

  /// Starts timing.
  Profile();
  /// Stops timing.
  void stop();

  /// The kernels that ran, the costliest first.
  std::vector<Kernel> kernels() const;
  /// Time, GFLOP/s, GB/s and the floor's share of the time, for each kernel.
  std::string table(const Limits& limits = measure_limits()) const;
  /// The launches as JSON for Perfetto or `chrome://tracing`.
  std::string chrome_trace() const;

 private:
  std::shared_ptr<LaunchLog> log_;
};

/// @}
}  // namespace tilestitch
