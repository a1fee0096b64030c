#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <typeindex>
#include <variant>
#include <vector>

#include "tilestitch/detail/tree.h"
#include "tilestitch/mesh.h"
#include "tilestitch/program.h"
#include "tilestitch/tracing.h"

// Programs for one device, run by many ranks. They give what the one device would.
namespace tilestitch {
/// @addtogroup sharding
/// @{

/// A whole tensor, which every process must have, or one that is sharded already.
using AnyTensor = std::variant<Tensor, ShardedTensor>;
/// The tensors that a sharded program updates, by name.
using ShardedState = std::map<std::string, ShardedTensor>;
/// Placements by patterns of names, which match as in a shell. The first match counts.
using NamedPlacements = std::vector<std::pair<std::string, Placements>>;

/// How a program's tensors are distributed. Empty or missing placements replicate an input, and
/// leave an output as is cheapest. A sharded argument keeps its own placements.
struct Distribution {
  /// The placements of the arguments, in order.
  std::vector<Placements> inputs{};
  /// The placements of the results, in order.
  std::vector<Placements> outputs{};
  /// The placements of weights and state, and in a saved program also of arguments and results.
  NamedPlacements named{};
  /// Whether an output may be left unreduced.
  bool allow_partial = false;
};

/// Returns the same value. A sharded program gives it these placements at this point.
Value constrain(const Operand& x, const Placements& placements);

namespace detail {

class ShardedVersions {
 public:
  struct Request {
    std::type_index type;
    Data arguments;  ///< Without their elements.
    std::vector<AnyTensor> tensors;
    Body body;
  };

  ShardedVersions(const Mesh& mesh, const Distribution& distribution, const Options& options,
                  const TraceOptions& tracing);
  std::vector<ShardedTensor> call(const Request& request) const;
  std::string explain(const Request& request) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

class LoadedShards;

}  // namespace detail

/// What spmd() returns. Copies share their compiled code.
template <class Function>
class Sharded {
 public:
  /// @cond
  Sharded(Function function, detail::ShardedVersions versions)
      : function_(std::move(function)), versions_(std::move(versions)) {}
  /// @endcond

  /// Runs the function on Tensors and ShardedTensors, which may be nested as for jit(). It returns
  /// the function's Values as a flat list.
  template <class... Arguments>
  std::vector<ShardedTensor> operator()(const Arguments&... arguments) const {
    return with_request([this](const auto& request) { return versions_.call(request); },
                        arguments...);
  }

  /// The kernels of this process's first rank, and each collective with its bytes and its cause.
  template <class... Arguments>
  std::string explain(const Arguments&... arguments) const {
    return with_request([this](const auto& request) { return versions_.explain(request); },
                        arguments...);
  }

 private:
  template <class Use, class... Arguments>
  auto with_request(const Use& use, const Arguments&... arguments) const {
    std::vector<AnyTensor> tensors;
    const auto leaf = [&]<class T>(const T& node) {
      if constexpr (std::same_as<T, Tensor> || std::same_as<T, ShardedTensor>) {
        tensors.emplace_back(node);
        return Tensor::borrow(nullptr, node.dtype(), node.shape());
      } else {
        return node;
      }
    };
    const auto shapes = detail::map_tree(std::tie(arguments...), leaf, [](const auto& /*key*/) {});
    return use(detail::ShardedVersions::Request{
        typeid(shapes), detail::flatten_arguments<detail::Data>(shapes), std::move(tensors),
        detail::body_of(function_, shapes)});
  }

  Function function_;
  detail::ShardedVersions versions_;
};

/// Like jit(), but each rank of the mesh computes its part.
template <class Function>
Sharded<Function> spmd(Function function, const Mesh& mesh, const Distribution& distribution,
                       const Options& options = {}, const TraceOptions& tracing = {}) {
  return {std::move(function), {mesh, distribution, options, tracing}};
}

/// One entry point of a saved program on a mesh. Otherwise it is like Program.
class ShardedProgram {
 public:
  /// Another entry point, which shares the weights.
  ShardedProgram entry(const std::string& name) const;
  /// The arguments, in order.
  std::vector<Port> inputs() const;
  /// The results, in order.
  std::vector<Port> outputs() const;
  /// The ranks that run it.
  const Mesh& mesh() const;
  /// Makes a sharded state with the values that were saved.
  ShardedState new_state() const;
  /// Runs the program on whole or sharded inputs, and updates the state in place.
  std::vector<ShardedTensor> run(const std::vector<AnyTensor>& inputs,
                                 const ShardedState& state = {}) const;
  /// Like run(), with the names that inputs() and outputs() give.
  std::map<std::string, ShardedTensor> run_named(const std::map<std::string, AnyTensor>& inputs,
                                                 const ShardedState& state = {}) const;
  /// The kernels of this process's first rank, and each collective with its bytes and its cause.
  std::string explain() const;

 private:
  friend ShardedProgram load(const std::filesystem::path& path, const Mesh& mesh,
                             const Distribution& distribution, const Options& options);
  ShardedProgram(std::shared_ptr<detail::LoadedShards> loaded, std::string entry)
      : loaded_(std::move(loaded)), entry_(std::move(entry)) {}

  std::shared_ptr<detail::LoadedShards> loaded_;
  std::string entry_;
};

/// Loads a saved program onto a mesh. Each rank reads only its part of the weights.
ShardedProgram load(const std::filesystem::path& path, const Mesh& mesh,
                    const Distribution& distribution, const Options& options = {});

/// @}
}  // namespace tilestitch
