#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilestitch/layout.h"
#include "tilestitch/options.h"
#include "tilestitch/tensor.h"

// Ranks, and tensors that are spread over them. Where ranks are processes, all must make the same
// calls in the same order.
namespace tilestitch {
/// @addtogroup sharding
/// @{

namespace detail {
class Ranks;
}

/// An array of ranks, with optional names for its axes. Copies are the same mesh.
class Mesh {
 public:
  /// A mesh whose ranks are threads of this process. `ranks` numbers them in row-major order, from
  /// 0 by default.
  explicit Mesh(const Sizes& shape, const std::vector<std::string>& names = {},
                const Sizes& ranks = {});
  /// A mesh whose ranks are the processes of `mpirun`: all of them, or those in `ranks`.
  static Mesh from_mpi(const Sizes& shape, const std::vector<std::string>& names = {},
                       const Sizes& ranks = {});
  /// The number of processes that `mpirun` has started.
  static std::int64_t mpi_size();

  /// The same ranks, each with a GPU of its own, between which NCCL moves the data. `gpus` has one
  /// for each of local_ranks(). By default the ranks of each host take its GPUs in order.
  Mesh on_cuda(const std::vector<int>& gpus = {}) const;
  /// Where a rank of this process computes.
  Device device(std::int64_t rank) const;

  /// The number of ranks along each axis.
  const Sizes& shape() const;
  /// The names of the axes.
  const std::vector<std::string>& names() const;
  /// The numbers of all ranks, in row-major order.
  const Sizes& ranks() const;
  /// The ranks in this process: all, one, or none.
  Sizes local_ranks() const;
  /// A rank's index along each axis. It is empty for a rank outside the mesh.
  Sizes coordinate(std::int64_t rank) const;
  /// The ranks that differ from this process's first only along the named axes.
  Mesh sub(const std::vector<std::string>& names) const;

 private:
  friend class detail::Ranks;
  explicit Mesh(std::shared_ptr<const detail::Ranks> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::Ranks> state_;
};

/// A tensor of which each rank has a part. Copies share their elements.
class ShardedTensor {
 public:
  /// Keeps the tensors of this process's ranks, in the order of Mesh::local_ranks(). Without a
  /// global `shape`, the ranks add theirs up, and cut the tensor anew if it is not cut as Shard
  /// says.
  static ShardedTensor from_local(const std::vector<Tensor>& locals, const Mesh& mesh,
                                  const Placements& placements,
                                  const std::optional<Sizes>& shape = std::nullopt,
                                  const Options& options = {});

  /// The shape of the whole tensor.
  const Sizes& shape() const { return shape_; }
  /// The type of its elements.
  DType dtype() const { return dtype_; }
  /// The ranks that hold it.
  const Mesh& mesh() const { return mesh_; }
  /// How it is distributed along each mesh axis.
  const Placements& placements() const { return placements_; }

  /// One rank's part, by default that of this process's first rank. A process outside the mesh gets
  /// the shape [0].
  Tensor local(std::optional<std::int64_t> rank = std::nullopt) const;
  /// A copy of the whole tensor, in every process.
  Tensor full(const Options& options = {}) const;

 private:
  friend class detail::Ranks;
  ShardedTensor(Mesh mesh, Sizes shape, DType dtype, Placements placements,
                std::vector<Tensor> locals);

  Mesh mesh_;
  Sizes shape_;
  DType dtype_;
  Placements placements_;
  std::vector<Tensor> locals_;
};

/// Each rank copies its part of `whole`, which every process must have. Empty placements replicate.
ShardedTensor distribute_tensor(const Tensor& whole, const Mesh& mesh,
                                const Placements& placements = {});

/// @}
}  // namespace tilestitch
