#pragma once

#include <optional>

#include "base/shape.h"
#include "tilestitch/layout.h"

namespace tilestitch {

/// Placements that have been checked, by the dims of the tensor.
struct ResolvedPlacements {
  PartitionSpec spec;
  Axes partial_axes{};
  Reduction reduction = Reduction::sum;
};

ResolvedPlacements resolve_placements(const Placements& placements, std::int64_t dims,
                                      const Sizes& mesh);
/// The same, with an error that names the tensor, its shape and the mesh.
ResolvedPlacements resolve_placements(const Placements& placements, const std::string& name,
                                      const Shape& shape, const Sizes& mesh);
/// Nothing if no placements split a dim in that order.
std::optional<Placements> placements_of(const ResolvedPlacements& resolved, const Sizes& mesh);

struct Chunk {
  Sym start;
  Sym length;
};

/// What a rank has of `size` elements, after each of the mesh axes has split them in turn.
Chunk chunk_of(const Sym& size, const Axes& axes, const Sizes& mesh, const Sizes& coordinate);

/// Throws UserError for an axis without ranks, or for absurdly many.
void expect_mesh_shape(const Sizes& mesh);
std::int64_t ranks_along(const Axes& axes, const Sizes& mesh);
std::int64_t ranks_in(const Sizes& mesh);
/// Of the rank at that position in row-major order.
Sizes coordinate_of(std::int64_t position, const Sizes& mesh);

}  // namespace tilestitch
