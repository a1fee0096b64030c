#include "base/check.h"
#include "compiler/ops/sources.h"
#include "distributed/named_placements.h"
#include "distributed/sharded_call.h"
#include "distributed/sharded_graph.h"
#include "frontends/cpp/operators/call.h"
#include "frontends/cpp/tracer/record_function.h"
#include "frontends/cpp/version_cache.h"
#include "serving/signature.h"

namespace tilestitch {

Value constrain(const Operand& x, const Placements& placements) {
  return detail::call("constrain", {x}, {{"placements", to_string(placements)}},
                      [](const detail::Operands& v) {
                        return ops::constrain(v[0], v.node.get<std::string>("placements"));
                      });
}

namespace detail {

class ShardedVersions::State {
 public:
  struct Version {
    Recording recording;
    std::unique_ptr<ShardedGraph> graph{};
    std::vector<AnyTensor> captures{};
  };

  State(Mesh mesh, Distribution distribution, const Options& options, TraceOptions tracing)
      : mesh_(std::move(mesh)),
        distribution_(std::move(distribution)),
        settings_(resolve(options)),
        tracing_(std::move(tracing)),
        versions_(settings_.log) {
    tracing_.mode = tracing_.mode.value_or(Mode::fake);
    tracing_.allow_captures = tracing_.allow_captures.value_or(true);
  }

  using Key = std::pair<std::type_index, std::string>;

  VersionCache<Key, Version>::Found version_for(const Request& request) {
    return versions_.find_or_make(
        {request.type, placements_key(request.tensors)}, request.arguments,
        [&](const Version& version) { return version.recording.bind(request.arguments); },
        [&] { return std::make_shared<const Version>(compile(request)); });
  }

  std::vector<ShardedTensor> call(const Request& request) {
    return ShardedCall(mesh_, ShardedCall::Kind::collective, settings_.timeout).run([&] {
      const auto [version, symbols] = version_for(request);
      std::vector<AnyTensor> inputs = request.tensors;
      inputs.insert(inputs.end(), version->captures.begin(), version->captures.end());
      return version->graph->run(inputs, symbols);
    });
  }

 private:
  Version compile(const Request& request) {
    Version version{record_function(request.body, request.arguments, tracing_, false)};
    const ir::Graph& graph = version.recording.graph;
    std::vector<std::string> names;
    names.reserve(version.recording.captures.size());
    for (const Capture& it : version.recording.captures) names.push_back(it.name);
    expect_each_matches(distribution_.named, names);

    const sharding::Request placed =
        with_actual_placements(request_for(graph, mesh_.shape(), distribution_), request.tensors);
    version.graph = std::make_unique<ShardedGraph>(graph, mesh_, placed, settings_, frozen_);
    std::size_t position = request.tensors.size();
    for (const auto& [name, tensor] : version.recording.captures) {
      const bool stays = tensor && settings_.freeze && !is_updated(graph.inputs()[position]);
      version.captures.push_back(stays ? shard_once(*tensor, placed.inputs[position])
                                       : AnyTensor(tensor.value_or(Tensor())));
      ++position;
    }
    return version;
  }

  /// Copies each shard of a frozen weight once. As a strided view, it would be copied at every
  /// call.
  AnyTensor shard_once(const Tensor& weight, const Placements& placements) {
    const auto key = std::tuple(weight.raw_data(), weight.dtype(), weight.shape(), weight.strides(),
                                to_string(placements));
    const std::scoped_lock lock(sharding_);
    if (!weights_.contains(key))
      weights_.emplace(key, std::pair(weight, distribute_tensor(weight, mesh_, placements)));
    return weights_.at(key).second;
  }

  Mesh mesh_;
  Distribution distribution_;
  Settings settings_;
  TraceOptions tracing_;
  std::shared_ptr<FrozenWeights> frozen_ = std::make_shared<FrozenWeights>();
  VersionCache<Key, Version> versions_;
  InterruptibleMutex sharding_;
  std::map<std::tuple<void*, DType, Sizes, Sizes, std::string>, std::pair<Tensor, ShardedTensor>>
      weights_;
};

ShardedVersions::ShardedVersions(const Mesh& mesh, const Distribution& distribution,
                                 const Options& options, const TraceOptions& tracing)
    : state_(std::make_shared<State>(mesh, distribution, options, tracing)) {}

std::vector<ShardedTensor> ShardedVersions::call(const Request& request) const {
  return state_->call(request);
}

std::string ShardedVersions::explain(const Request& request) const {
  return to_string(state_->version_for(request).version->graph->report());
}

}  // namespace detail
}  // namespace tilestitch
