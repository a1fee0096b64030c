#pragma once

#include <optional>
#include <vector>

#include "compiler/fusion/roots.h"

namespace tilestitch::fusion {

/// A root that only puts another value in its place: inside padding, or in memory of other strides.
/// Its kernel walks that value, and so can be the one that computes it.
struct Placement {
  /// A box of the root that holds one number.
  struct Border {
    ir::Value filler;  ///< It has the shape of the box.
    Shape starts;
  };

  ir::Value source;
  Axes order;  ///< Axis i of the root is axis order[i] of the source.
  Shape starts;
  std::vector<Border> borders{};

  /// The index in the root of the source's element at `index`.
  Shape index_of(const Shape& index) const;
};

std::optional<Placement> placement_of(ir::Value root, const Roots& roots);

}  // namespace tilestitch::fusion
