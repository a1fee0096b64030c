#pragma once

#include <map>
#include <optional>
#include <string>

#include "tilestitch/options.h"

namespace tilestitch::autotune {

/// What tuning one kernel has found. Configs go by their text.
struct TuningRecord {
  std::string cpu{};  ///< The model of the CPU or the GPU.
  int threads = 1;
  Tune level = Tune::off;
  std::string best{};
  /// Seconds for one launch. Infinity marks a config that gave a wrong answer or spilled.
  std::map<std::string, double> seconds{};

  bool operator==(const TuningRecord&) const = default;
};

std::string to_string(const TuningRecord& record);

/// Nothing if the text is malformed or of another version.
std::optional<TuningRecord> parse_record(const std::string& text);

}  // namespace tilestitch::autotune
