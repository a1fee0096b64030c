#pragma once

#include <functional>
#include <map>

#include "distributed/gpu_links.h"
#include "distributed/lockstep.h"
#include "runtime/comm/communicator.h"
#include "tilestitch/mesh.h"

namespace tilestitch::detail {

/// The implementation of a Mesh. A rank's position is its index in the mesh, in row-major order,
/// and its id is the number that users know it by. `local` counts the ranks of this process.
class Ranks {
 public:
  /// How a process that is one rank reaches the others.
  struct Link {
    std::optional<std::int64_t> position;  ///< Empty for a process outside the mesh.
    std::vector<std::shared_ptr<Group>> groups{};
  };
  using Body = std::function<void(std::size_t local, const Communicator&)>;

  Ranks(Sizes shape, std::vector<std::string> names, Sizes ids);
  /// Without a link, the ranks are threads.
  static Mesh mesh_of(Ranks ranks, std::optional<Link> link);
  static const Ranks& of(const Mesh& mesh) { return *mesh.state_; }

  static ShardedTensor tensor(Mesh mesh, Sizes shape, DType dtype, Placements placements,
                              std::vector<Tensor> locals);
  static const std::vector<Tensor>& locals_of(const ShardedTensor& tensor) {
    return tensor.locals_;
  }

  bool are_threads() const { return !link_; }
  /// The positions of the ranks in this process.
  Sizes local_positions() const;
  Mesh sub(const std::vector<std::string>& wanted) const;
  Mesh on_cuda(std::vector<int> gpus) const;
  Device device_of(std::size_t local) const;
  bool is_same(const Ranks& other) const;

  /// Null unless this process is one rank among others.
  Lockstep* lockstep() const { return lockstep_.get(); }

  /// Runs `body` for each rank of this process, side by side. If it throws, a mesh of processes is
  /// abandoned.
  void run(int timeout, const Body& body) const;
  /// Like run(), with a communicator that takes tensors on the ranks' GPUs too, if they have any.
  void compute(int timeout, const Body& body) const;
  /// Gives the tensor of every position. They must be row-major, and all of one type.
  std::vector<Tensor> gather(const std::vector<Tensor>& locals, int timeout,
                             const std::string& purpose) const;
  /// Throws UserError, in every process, unless all give the same `description` of their call,
  /// whose first word is the kind of call. Returns the first rank's `seed`.
  std::int64_t agree(const std::string& description, int timeout, std::int64_t seed = 0) const;
  /// A rank whose call has failed calls this instead of agree(), which throws in the others.
  void refuse(const std::string& cause, int timeout) const;

  Sizes shape;
  std::vector<std::string> names;
  Sizes ids;
  int threads = 0;  ///< For each rank, so that those on one host share its cores.

 private:
  int share_cores(int timeout) const;

  std::optional<Link> link_;
  std::map<std::int64_t, Device> gpus_;  ///< By id, of the ranks in this process.
  std::shared_ptr<GpuLinks> gpu_links_ = std::make_shared<GpuLinks>();
  std::shared_ptr<Lockstep> lockstep_;
};

}  // namespace tilestitch::detail
