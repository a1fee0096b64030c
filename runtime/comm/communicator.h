#pragma once

#include <string>
#include <vector>

#include "runtime/comm/group.h"

namespace tilestitch {

/// One rank's view of its mesh.
struct Communicator {
  /// A collective under way.
  class Pending {
   public:
    const Tensor& result() const { return result_; }
    void make_progress() const;
    /// The result is there for later work on its device. Only a GPU's may still be on its way.
    void join();
    /// Throws CollectiveError, which names the collective.
    void wait();

   private:
    friend struct Communicator;

    std::string name_;
    std::chrono::seconds timeout_{};
    Combiner combiner_ = Combiner::add;
    Tensor result_;
    Tensor gathered_;  ///< If the engine cannot reduce it.
    std::unique_ptr<Transfer> transfer_;
  };

  std::vector<std::shared_ptr<Group>> groups;  ///< By mesh axis.
  std::chrono::seconds timeout{};
  /// For operands on a GPU.
  std::vector<std::shared_ptr<Group>> gpu_groups{};

  /// The operand is row-major and may be overwritten. `name` is for errors.
  Pending start(Exchange exchange, const Tensor& operand, std::string name) const;
  /// The operand of every rank of the mesh, as [mesh axes..., ...].
  Tensor gather_all(Tensor operand, const std::string& purpose) const;
};

}  // namespace tilestitch
