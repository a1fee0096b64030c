#pragma once

#include <optional>

#include "compiler/ops/sources.h"

// Operators that slide a window over the last axes of a tensor.
namespace tilestitch::ops {

/// How a window moves. Each list has an entry for each axis that it slides over.
struct Sliding {
  Axes steps;
  Axes padding;  ///< Before each axis. After it comes as much as the last window needs.
  Axes dilation;
  Shape places;  ///< How many windows there are.
};

/// x is [batch, channels, ...] and the weight [outputs, channels / groups, ...].
Value convolution(Value x, Value weight, std::optional<Value> bias, const Sliding& sliding,
                  std::int64_t groups);

Value max_pool(Value x, const Shape& window, const Sliding& sliding);

/// Without a divisor, each sum is divided by the elements that its window covers. Padding counts
/// if `count_padding`, though never more of it than comes before the axis.
Value average_pool(Value x, const Shape& window, const Sliding& sliding, bool count_padding,
                   std::optional<std::int64_t> divisor);

}  // namespace tilestitch::ops
