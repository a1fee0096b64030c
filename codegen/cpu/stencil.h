#pragma once

#include <optional>
#include <vector>

#include "codegen/problem.h"

// Stencils are the kernels that combine overlapping windows of one image: depthwise convolutions
// and pooling. stencil.cpp recognises and rewrites them, and stencil_family.cpp emits them.
namespace tilestitch::codegen::cpu {

/// An axis of the image, which is read at `place * step + tap * dilation`.
struct Slide {
  Sym place;  ///< An outer loop, or 0 if there is one place only.
  Sym tap;    ///< A loop of the first stage.
  std::int64_t step = 1;
  std::int64_t dilation = 1;

  /// The pixels that so many neighbouring places span.
  Sym reach(const Sym& places) const {
    return (places - 1) * step + (tap.extent() - 1) * dilation + 1;
  }
};

struct Stencil {
  std::vector<Slide> slides;  ///< In the order of their places.
  /// The instruction that gives the image's element under a tap, padding included.
  int pixel = 0;
};

std::optional<Stencil> find_stencil(const Problem& problem);

/// A kernel that stores the stencil's pixels. Along each slide it takes the pixel `offsets` beyond
/// the first tap of the place `corner`.
fusion::Kernel pixels_of(const fusion::Kernel& kernel, const Stencil& stencil, const Shape& corner,
                         const Shape& offsets, const fusion::Instruction& store);

/// Cuts a kernel's last loop into the part in which all its tests of range hold, which then needs
/// none, and the parts before and after.
std::vector<fusion::Kernel> peel_borders(const fusion::Kernel& kernel);

/// Unroll and jam: a kernel that computes `count` neighbours along an outer loop at once, so that
/// they share their weights and their sums overlap. A sum of products uses multiply-adds.
fusion::Kernel with_neighbours(const fusion::Kernel& kernel, const Sym& loop, int count);

}  // namespace tilestitch::codegen::cpu
