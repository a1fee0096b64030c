#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/placements.h"
#include "compiler/ir/graph.h"

namespace tilestitch::sharding {

/// A digit of a dim's index, and the mesh axes that split it in turn.
struct Factor {
  Sym size;
  Axes axes{};

  bool operator==(const Factor&) const = default;
};

/// A dim, with the outermost digit first. Most have one. More let a reshape of [batch, length] to
/// [batch * length] move nothing, whichever of the two is split, and however unevenly.
using Split = std::vector<Factor>;

/// How a value lies on the mesh.
struct Sharding {
  std::vector<Split> dims;
  Axes partial_axes{};  ///< Sorted.
  ir::Op combiner = ir::Op::add;

  bool operator==(const Sharding& other) const {
    return dims == other.dims && partial_axes == other.partial_axes &&
           (partial_axes.empty() || combiner == other.combiner);
  }
};

Sharding replicated(const Shape& shape);
Sharding sharding_of(const ResolvedPlacements& resolved, const ir::Type& type, const Sizes& mesh);
/// The nearest that placements can say.
Placements nearest_placements(const Sharding& sharding, const Sizes& mesh);

Axes axes_of(const Split& split);
/// One form for all splits that give each rank the same elements.
Split canonical(const Split& split, const Sizes& mesh);

/// One size for each dim.
Shape local_shape(const Sharding& sharding, const Sizes& mesh, const Sizes& coordinate);
/// Of the first rank, which has the most, at typical sizes.
double local_bytes(const Sharding& sharding, ir::Value value, const Sizes& mesh);

/// A reshape that moves nothing between ranks. Its operand has lost the mesh axes that were in the
/// way.
struct Reshaping {
  Sharding operand;
  Sharding result;
};
Reshaping reshaped(Sharding operand, const Shape& shape, const Sizes& mesh);

}  // namespace tilestitch::sharding
