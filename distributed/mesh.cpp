#include "tilestitch/mesh.h"

#include <algorithm>

#include "base/check.h"
#include "base/placements.h"
#include "base/settings.h"
#include "distributed/ranks.h"
#include "runtime/comm/mpi.h"

namespace tilestitch {

using detail::Ranks;

Mesh::Mesh(const Sizes& shape, const std::vector<std::string>& names, const Sizes& ranks)
    : Mesh(Ranks::mesh_of({shape, names, ranks}, std::nullopt)) {}

Mesh Mesh::from_mpi(const Sizes& shape, const std::vector<std::string>& names, const Sizes& ranks) {
  Ranks all(shape, names, ranks);
  if (ranks.empty() ? ranks_in(shape) != mpi_size() : std::ranges::max(ranks) >= mpi_size()) {
    fail("the mesh {} has ranks up to {}, but mpirun has started {} process(es)", bracketed(shape),
         std::ranges::max(all.ids), mpi_size());
  }
  const std::int64_t position = std::ranges::find(all.ids, mpi::world_rank()) - all.ids.begin();
  const bool is_inside = position < std::ssize(all.ids);
  Ranks::Link link{is_inside ? std::optional(position) : std::nullopt};
  const Sizes coordinate = coordinate_of(is_inside ? position : 0, shape);
  const Sizes strides = evaluate(contiguous_strides(to_shape(shape)), {});
  mpi::meet_all(std::chrono::seconds(resolve({}).timeout));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    link.groups.push_back(mpi::split_world(
        is_inside ? position - coordinate[axis] * strides[axis] : -1, coordinate[axis]));
  }
  return Ranks::mesh_of(std::move(all), std::move(link));
}

std::int64_t Mesh::mpi_size() { return mpi::world_size(); }

Mesh Mesh::on_cuda(const std::vector<int>& gpus) const { return state_->on_cuda(gpus); }

Device Mesh::device(std::int64_t rank) const {
  const Sizes own = local_ranks();
  const auto local = std::ranges::find(own, rank) - own.begin();
  if (local == std::ssize(own))
    fail("rank {} is not in this process, which has {}", rank, bracketed(own));
  return state_->device_of(local);
}

const Sizes& Mesh::shape() const { return state_->shape; }
const std::vector<std::string>& Mesh::names() const { return state_->names; }
const Sizes& Mesh::ranks() const { return state_->ids; }
Mesh Mesh::sub(const std::vector<std::string>& names) const { return state_->sub(names); }

Sizes Mesh::local_ranks() const {
  Sizes own = state_->local_positions();
  for (std::int64_t& it : own) it = ranks()[it];
  return own;
}

Sizes Mesh::coordinate(std::int64_t rank) const {
  const auto found = std::ranges::find(ranks(), rank);
  return found == ranks().end() ? Sizes{} : coordinate_of(found - ranks().begin(), shape());
}

}  // namespace tilestitch
