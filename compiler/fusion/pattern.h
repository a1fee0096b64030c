#pragma once

#include <string>
#include <vector>

#include "compiler/fusion/kernel.h"

namespace tilestitch::fusion {

/// Which integers of a kernel become parameters of its pattern. Most literals always do.
enum class Varying : std::uint8_t {
  offsets,
  sizes,  ///< Offsets, extents and strides.
};

/// A kernel with its constants taken out. Kernels with equal texts differ in those alone.
struct Pattern {
  std::string text;
  Sizes integers;
  std::vector<Number> literals;  ///< By instruction. Other instructions have 0.
};

Pattern pattern_of(const Kernel& kernel, Varying varying);

/// The kernel with an expression in place of each of its pattern's integers.
Kernel with_parameters(const Kernel& kernel, Varying varying, const Shape& expressions);

}  // namespace tilestitch::fusion
