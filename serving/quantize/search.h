#pragma once

#include "serving/quantize/trials.h"

namespace tilestitch::quantization {

struct Outcome {
  Mix mix;
  std::optional<double> error{};  ///< Measured on all samples.
  ByLayer errors{};               ///< As in Trials::Blame::results.
};

/// The fastest mix of the candidates that it finds within `max_error`. They go from the original
/// weights down to the lowest precision. Layers that no sample reaches stay as they are.
Outcome fastest_within(double max_error, const std::vector<Mix>& candidates, const Trials& trials);

}  // namespace tilestitch::quantization
