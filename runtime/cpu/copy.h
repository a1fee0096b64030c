#pragma once

#include <cstdint>
#include <vector>

#include "tilestitch/tensor.h"

// Copies between two tensors of one shape and dtype, whatever their strides.
namespace tilestitch {

struct CopyAxis {
  std::int64_t size = 1;
  std::int64_t from = 0;  ///< Strides, in bytes.
  std::int64_t to = 0;
};

/// The fewest axes that cover both tensors, with the destination's innermost first.
std::vector<CopyAxis> copy_axes(const Tensor& from, const Tensor& to);

void copy_on_host(const Tensor& from, const Tensor& to);

}  // namespace tilestitch
