#pragma once

#include "compiler/ops/sources.h"
#include "runtime/target.h"

namespace tilestitch::ops {

/// The most that is worth doing to a convolution's weights, which depends on whether it is done
/// once. The tiles are Winograd's.
enum class Filters : std::uint8_t {
  in_place,  ///< Nothing, since the product takes the windows in the order of the weights.
  as_given,
  reordered,
  for_small_tiles,
  for_large_tiles,
  int8,
  int4
};

/// Whether to quantise a convolution's whole image. One whose windows do not overlap is a plain
/// product, which can have a scale for each window.
bool quantizing_pays(const ir::Node& convolution);

/// Computes `convolution` from an `x` that is [batch, ..., channels]. The result has the elements
/// of [batch, places..., outputs].
Value channels_last_convolution(const ir::Node& convolution, Value x, Value weight, Filters filters,
                                const Target& target);

}  // namespace tilestitch::ops
