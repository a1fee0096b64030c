#pragma once

#include <map>
#include <mutex>

#include "compiler/spmd/expand.h"
#include "driver/frozen_weights.h"
#include "serving/signature.h"
#include "tilestitch/spmd.h"

namespace tilestitch {

/// A graph for one device, compiled for the ranks of this process. Every sharded front end ends
/// here.
class ShardedGraph {
 public:
  /// With the option `freeze`, the inputs that are marked as weights are packed at the first call.
  ShardedGraph(const ir::Graph& graph, Mesh mesh, sharding::Request request, Settings settings,
               std::shared_ptr<FrozenWeights> frozen);

  /// It takes every input of the graph. It draws a seed that is left empty, and all ranks use the
  /// first rank's. Call it within a ShardedCall.
  std::vector<ShardedTensor> run(const std::vector<AnyTensor>& inputs, const Bindings& symbols);

  /// The report on this process's first rank.
  Report report() const;
  const Mesh& mesh() const { return mesh_; }

 private:
  struct Local {
    std::shared_ptr<const CompiledGraph> compiled;
    std::vector<Tensor> prepared{};
  };
  /// By rank of this process, and by input.
  using Shards = std::vector<std::vector<Tensor>>;

  Shards shards_of(const std::vector<AnyTensor>& inputs, const Tensor& seed) const;
  void write_back(const std::vector<AnyTensor>& inputs, const Shards& shards) const;

  Mesh mesh_;
  Settings settings_;
  sharding::Expansion expansion_;
  std::string identity_;     ///< Processes compare it, to be sure that they run one program.
  std::vector<Role> roles_;  ///< By input.
  std::vector<sharding::Message> messages_;
  std::vector<Local> locals_;
  std::shared_ptr<FrozenWeights> frozen_;
  std::once_flag packed_;
};

/// The request, in which each input that is already sharded has the placements that it comes with.
sharding::Request with_actual_placements(sharding::Request request,
                                         const std::vector<AnyTensor>& inputs);
/// Tells apart the versions of a graph that with_actual_placements() makes.
std::string placements_key(const std::vector<AnyTensor>& inputs);

}  // namespace tilestitch
