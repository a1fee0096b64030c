#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilestitch/device.h"
#include "tilestitch/profile.h"

namespace tilestitch::tools {

struct Timing {
  std::string name;
  Device device;
  std::vector<double> milliseconds;  ///< Of each call.
  /// These come from a profile of one call.
  std::vector<Profile::Kernel> kernels{};
  std::optional<Limits> limits{};
};

/// Google Benchmark's JSON, with the fields that docs/benchmarks.md adds.
std::string benchmark_json(const Timing& timing);

}  // namespace tilestitch::tools
