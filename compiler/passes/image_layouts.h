#pragma once

#include <vector>

#include "compiler/passes/passes.h"

// Which images should have their channels last. channels_last.cpp then puts them so.
namespace tilestitch::ir {

/// The axis along which a value's neighbours are nearest in memory, as far as inputs and
/// permutations tell.
std::int64_t innermost_axis(Value value);

/// By id, the images that get their channels last without a convolution before them.
std::vector<bool> find_images(const Graph& graph);

/// By id, the convolutions that should be products with their channels last. The others do better
/// as they are, or are depthwise.
std::vector<bool> find_channels_last_products(const Graph& graph, const PassOptions& options,
                                              const Target& target);

}  // namespace tilestitch::ir
