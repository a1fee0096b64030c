#include "base/placements.h"

#include <algorithm>
#include <array>
#include <regex>

#include "base/check.h"

namespace tilestitch {
namespace {

constexpr std::array<std::string_view, 3> kReductions{"sum", "max", "min"};

std::string text_of(const Placement& placement) {
  if (const auto* it = std::get_if<Shard>(&placement)) return fmt::format("S({})", it->dim);
  if (const auto* it = std::get_if<StridedShard>(&placement))
    return fmt::format("SS({},{})", it->dim, it->split_factor);
  const auto* partial = std::get_if<Partial>(&placement);
  return partial != nullptr
             ? fmt::format("P({})", kReductions.at(static_cast<int>(partial->reduction)))
             : "R";
}

std::optional<std::int64_t> split_dim(const Placement& placement, std::int64_t dims) {
  const auto* plain = std::get_if<Shard>(&placement);
  const auto* strided = std::get_if<StridedShard>(&placement);
  if (plain == nullptr && strided == nullptr) return std::nullopt;
  const std::int64_t dim = plain != nullptr ? plain->dim : strided->dim;
  if (dim < -dims || dim >= dims) fail("there is no dim {} in a tensor of {} dim(s)", dim, dims);
  return dim < 0 ? dim + dims : dim;
}

/// Strided shards wait for the next plain one, and then follow it, the last of them first.
Axes in_splitting_order(const Axes& axes, const Placements& placements, const Sizes& mesh) {
  const auto is_strided = [&](std::int64_t axis) {
    return std::holds_alternative<StridedShard>(placements[axis]);
  };
  const auto first = std::ranges::find_if(axes, is_strided);
  if (first == axes.end()) return axes;
  const auto plain = std::find_if_not(first, axes.end(), is_strided);
  if (plain == axes.end())
    fail("{} needs a plain shard of its dim after it", text_of(placements[*first]));
  if (plain + 1 != axes.end())
    fail("{} cannot follow a strided shard and its plain one", text_of(placements[plain[1]]));
  Axes order(axes.begin(), first);
  std::int64_t pieces = 1;
  for (auto it = axes.end(); it != first;) {
    const auto* strided = std::get_if<StridedShard>(&placements[*--it]);
    if (strided != nullptr && strided->split_factor != pieces) {
      fail("the split factor of {} must be {}", text_of(*strided), pieces);
    }
    order.push_back(*it);
    pieces *= mesh[*it];
  }
  return order;
}

}  // namespace

std::string to_string(const Placements& placements) {
  return "[" + join(placements, ", ", text_of) + "]";
}

Placements parse_placements(const std::string& text) {
  static const std::regex one(
      R"((?:(R)|S\((-?\d{1,9})\)|SS\((-?\d{1,9}),(\d{1,18})\)|P(?:\((sum|max|min)\))?)(?:,(?!$)|$))");
  std::string rest = text;
  std::erase(rest, ' ');
  if (rest.starts_with('[') && rest.ends_with(']')) rest = rest.substr(1, rest.size() - 2);
  Placements placements;
  for (std::smatch it; !rest.empty(); rest = it.suffix()) {
    if (!std::regex_search(rest, it, one, std::regex_constants::match_continuous)) {
      fail("'{}' is not a list of placements, such as S(0),R,P(sum),SS(0,2)", text);
    }
    const auto reduction = std::ranges::find(kReductions, it[5].str()) - kReductions.begin();
    placements.push_back(it[1].matched   ? Placement(Replicate{})
                         : it[2].matched ? Placement(Shard{std::stoll(it[2])})
                         : it[3].matched
                             ? Placement(StridedShard{std::stoll(it[3]), std::stoll(it[4])})
                             : Placement(Partial{Reduction(it[5].matched ? reduction : 0)}));
  }
  return placements;
}

ResolvedPlacements resolve_placements(const Placements& placements, std::int64_t dims,
                                      const Sizes& mesh) {
  expect_mesh_shape(mesh);
  if (placements.size() != mesh.size()) {
    fail("there are {} placement(s), but the mesh has {} axes", placements.size(), mesh.size());
  }
  if (dims < 0) fail("a tensor cannot have {} dims", dims);
  ResolvedPlacements result{PartitionSpec(dims)};
  for (std::int64_t axis = 0; axis < std::ssize(mesh); ++axis) {
    if (const auto dim = split_dim(placements[axis], dims)) result.spec[*dim].push_back(axis);
    const auto* partial = std::get_if<Partial>(&placements[axis]);
    if (partial == nullptr) continue;
    if (!result.partial_axes.empty() && result.reduction != partial->reduction) {
      fail("the result of two different reductions would depend on their order");
    }
    result.partial_axes.push_back(axis);
    result.reduction = partial->reduction;
  }
  for (Axes& axes : result.spec) axes = in_splitting_order(axes, placements, mesh);
  return result;
}

ResolvedPlacements resolve_placements(const Placements& placements, const std::string& name,
                                      const Shape& shape, const Sizes& mesh) {
  try {
    return resolve_placements(placements, std::ssize(shape), mesh);
  } catch (const UserError& error) {
    fail("{} of shape {} cannot lie as {} on the mesh {}: {}", name, shape, placements,
         bracketed(mesh), error.what());
  }
}

std::optional<Placements> placements_of(const ResolvedPlacements& resolved, const Sizes& mesh) {
  Placements placements(mesh.size());
  for (const std::int64_t axis : resolved.partial_axes)
    placements[axis] = Partial{resolved.reduction};
  for (std::int64_t dim = 0; dim < std::ssize(resolved.spec); ++dim) {
    const Axes& order = resolved.spec[dim];
    const auto last_plain = std::ranges::max_element(order);
    for (auto it = order.begin(); it != order.end(); ++it) {
      placements[*it] = it <= last_plain ? Placement(Shard{dim})
                                         : StridedShard{dim, ranks_along({last_plain, it}, mesh)};
    }
  }
  try {
    if (resolve_placements(placements, std::ssize(resolved.spec), mesh).spec == resolved.spec)
      return placements;
  } catch (const UserError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

Chunk chunk_of(const Sym& size, const Axes& axes, const Sizes& mesh, const Sizes& coordinate) {
  Chunk chunk{0, size};
  for (const std::int64_t axis : axes) {
    const Sym step = ceil_div(chunk.length, mesh[axis]);
    const Sym start = min(chunk.length, step * coordinate[axis]);
    const bool is_even = step * mesh[axis] == chunk.length;
    chunk = {chunk.start + start, is_even ? step : min(chunk.length - start, step)};
  }
  return chunk;
}

void expect_mesh_shape(const Sizes& mesh) {
  constexpr std::int64_t kMostRanks = 1 << 20;
  std::int64_t ranks = 1;
  for (const std::int64_t size : mesh) {
    if (size < 1 || size > kMostRanks / ranks)
      fail("the mesh {} must have from 1 to {} ranks", bracketed(mesh), kMostRanks);
    ranks *= size;
  }
}

std::int64_t ranks_along(const Axes& axes, const Sizes& mesh) {
  std::int64_t ranks = 1;
  for (const std::int64_t axis : axes) ranks *= mesh[axis];
  return ranks;
}

std::int64_t ranks_in(const Sizes& mesh) { return ranks_along(all_axes(std::ssize(mesh)), mesh); }

Sizes coordinate_of(std::int64_t position, const Sizes& mesh) {
  return evaluate(unflatten_index(position, to_shape(mesh)), {});
}

}  // namespace tilestitch
