#include "tilestitch/layout.h"

#include <algorithm>

#include "base/check.h"
#include "base/placements.h"

namespace tilestitch {
namespace {

PartitionSpec spec_for(const Sizes& shape, const Sizes& mesh, const Placements& placements) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
    fail("the shape {} has a negative size", bracketed(shape));
  return resolve_placements(placements, "a tensor", to_shape(shape), mesh).spec;
}

/// Multiplies or divides each split dim by its ranks, and with it the strides of the dims around
/// it.
StridedShape scaled(const StridedShape& given, const Sizes& mesh, const Placements& placements,
                    bool divides) {
  const auto& [shape, strides] = given;
  if (shape.size() != strides.size())
    fail("the strides {} do not fit the shape {}", bracketed(strides), bracketed(shape));
  // Of two dims with one stride, one of size 1 lies within the other, or else the later one does.
  const auto depth = [&given](std::int64_t dim) {
    return std::tuple(-given.strides[dim], given.shape[dim] == 1, dim);
  };
  const PartitionSpec spec = spec_for(shape, mesh, placements);
  StridedShape result = given;
  for (std::int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    const std::int64_t ranks = ranks_along(spec[dim], mesh);
    if (divides && shape[dim] % ranks != 0)
      fail("dim {} of {} does not divide evenly among {} ranks", dim, bracketed(shape), ranks);
    const auto scale = [&](std::int64_t& it) { it = divides ? it / ranks : it * ranks; };
    scale(result.shape[dim]);
    for (std::int64_t other = 0; other < std::ssize(shape); ++other) {
      if (depth(other) < depth(dim)) scale(result.strides[other]);
    }
  }
  return result;
}

/// The mesh axes in the spec, in its order.
Axes axes_in(const PartitionSpec& spec, const Sizes& mesh) {
  Axes used;
  for (const Sizes& axes : spec) {
    for (const std::int64_t axis : axes) {
      if (axis < 0 || axis >= std::ssize(mesh))
        fail("the mesh {} has no axis {}", bracketed(mesh), axis);
      if (std::ranges::count(used, axis) > 0)
        fail("the partition spec uses the mesh axis {} twice", axis);
      used.push_back(axis);
    }
  }
  return used;
}

}  // namespace

Block local_block(const Sizes& shape, const Sizes& mesh, const Placements& placements,
                  const Sizes& coordinate) {
  const PartitionSpec spec = spec_for(shape, mesh, placements);
  if (coordinate.empty() && !mesh.empty()) return {{0}, {}};
  if (!std::ranges::equal(coordinate, mesh,
                          [](auto at, auto size) { return at >= 0 && at < size; })) {
    fail("the coordinate {} is not in the mesh {}", bracketed(coordinate), bracketed(mesh));
  }
  Block block;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const auto [start, length] = chunk_of(shape[dim], spec[dim], mesh, coordinate);
    block.shape.push_back(length.constant());
    block.offset.push_back(length == 0 ? shape[dim] : start.constant());
  }
  return block;
}

StridedShape global_from_local(const StridedShape& local, const Sizes& mesh,
                               const Placements& placements) {
  return scaled(local, mesh, placements, false);
}

StridedShape local_from_global(const StridedShape& global, const Sizes& mesh,
                               const Placements& placements) {
  return scaled(global, mesh, placements, true);
}

PartitionSpec to_partition_spec(const Placements& placements, std::int64_t dims,
                                const Sizes& mesh) {
  const ResolvedPlacements resolved = resolve_placements(placements, dims, mesh);
  if (!resolved.partial_axes.empty())
    fail("a partition spec cannot say Partial, as in {}", placements);
  return resolved.spec;
}

Placements to_placements(const PartitionSpec& spec, const Sizes& mesh) {
  axes_in(spec, mesh);
  const auto placements = placements_of({spec}, mesh);
  if (!placements)
    fail("no placements split a dim in the order of {}", join(spec, ", ", bracketed<std::int64_t>));
  return *placements;
}

std::string xla_sharding(const PartitionSpec& spec, const Sizes& mesh, const Sizes& ranks) {
  if (std::ssize(ranks) != ranks_in(mesh))
    fail("the mesh {} cannot have {} ranks", bracketed(mesh), ranks.size());
  Axes order = axes_in(spec, mesh);
  if (ranks_along(order, mesh) == 1) return "{replicated}";
  Sizes tiles;
  for (const Sizes& axes : spec) tiles.push_back(ranks_along(axes, mesh));
  const Axes others = all_axes(std::ssize(mesh), order);
  const bool replicates = ranks_along(others, mesh) > 1;
  if (replicates) tiles.push_back(ranks_along(others, mesh));
  order.insert(order.end(), others.begin(), others.end());
  const Shape shape = take(to_shape(mesh), order);
  const Shape strides = take(contiguous_strides(to_shape(mesh)), order);
  const auto rank_at = [&](std::int64_t i) {
    return ranks[offset_at(unflatten_index(i, shape), strides).constant()];
  };
  return fmt::format("{{devices=[{}]{}{}}}", join(tiles, ","),
                     join(all_axes(std::ssize(ranks)), ",", rank_at),
                     replicates ? " last_tile_dim_replicate" : "");
}

}  // namespace tilestitch
