#pragma once

#include "compiler/fusion/lower.h"
#include "runtime/target.h"

namespace tilestitch::codegen {

inline double real(std::int64_t count) { return static_cast<double>(count); }

/// Of the kernel's vectors on a CPU.
inline int lanes_of(const fusion::Kernel& kernel, const Target& target) {
  return target.lanes(bytes_of(kernel.anchor ? kernel.anchor->dtype : DType::f32));
}

/// A kernel, with the sizes and the machine that it is tuned for.
struct Problem {
  const fusion::PlannedKernel& planned;
  const Target& target;
  int threads = 1;
  /// Whether the plan's inputs are too large to stay in the caches from one call to the next.
  bool inputs_are_cold = false;
  bool may_use_library = false;

  const fusion::Kernel& kernel() const { return planned.kernel; }
  const fusion::Anchor& anchor() const { return kernel().anchor.value(); }
  int lanes() const { return lanes_of(kernel(), target); }
  /// An expression of the kernel, at its typical sizes.
  std::int64_t typical(const Sym& size) const {
    return size.is_constant() ? size.constant()
                              : size.evaluate(bind_size_parameters(planned.typical_sizes));
  }
  /// A symbolic size may grow, so it is not held to an example below `least`.
  std::int64_t assumed(const Sym& size, std::int64_t least) const {
    return std::max(typical(size), size.is_constant() ? 1 : least);
  }
  double points(const Shape& loops) const {
    return static_cast<double>(typical(element_count(fusion::extents_of(loops))));
  }
  /// The typical extent of an outer loop, counted from the end, and at least 1.
  std::int64_t outer_extent(std::int64_t from_end) const {
    return std::max<std::int64_t>(typical(kernel().outer.end()[from_end].extent()), 1);
  }
};

}  // namespace tilestitch::codegen
