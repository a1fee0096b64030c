#pragma once

#include <cstdint>

namespace tilestitch {
/// @addtogroup profiling
/// @{

/// What this process has done so far.
struct Stats {
  std::int64_t kernels_compiled = 0;  ///< Sources compiled, tuning candidates included.
  std::int64_t cache_hits = 0;        ///< Kernels found already compiled.
  std::int64_t configs_measured = 0;  ///< Tile configurations timed by the autotuner.
  std::int64_t fallback_ops = 0;      ///< Operators in compiled programs that the host runs.
};

/// The counts so far.
Stats stats();

/// @}
}  // namespace tilestitch
