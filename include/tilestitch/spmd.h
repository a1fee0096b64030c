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

/// A whole tensor, which every process must have, or one that is sharded already.
using AnyTensor = std::variant<Tensor, ShardedTensor>;
using ShardedState = std::map<std::string, ShardedTensor>;
/// By patterns of names, as a shell matches them. The first that matches counts.
using NamedPlacements = std::vector<std::pair<std::string, Placements>>;

/// How a program's tensors lie. Empty placements, and those that are left out, replicate an input
/// and leave an output as is cheapest. A sharded argument lies as it does.
struct Distribution {
  std::vector<Placements> inputs{};
  std::vector<Placements> outputs{};
  /// Of weights and state. In a saved program also of its arguments and its results.
  NamedPlacements named{};
  /// Whether an output may be left unreduced.
  bool allow_partial = false;
};

/// The same value. In a sharded program it lies so at this point.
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
  Sharded(Function function, detail::ShardedVersions versions)
      : function_(std::move(function)), versions_(std::move(versions)) {}

  /// Takes Tensors and ShardedTensors, nested as for jit(), and returns the function's Values in a
  /// row.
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
  ShardedProgram entry(const std::string& name) const;
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  const Mesh& mesh() const;
  ShardedState new_state() const;
  std::vector<ShardedTensor> run(const std::vector<AnyTensor>& inputs,
                                 const ShardedState& state = {}) const;
  std::map<std::string, ShardedTensor> run_named(const std::map<std::string, AnyTensor>& inputs,
                                                 const ShardedState& state = {}) const;
  std::string explain() const;

 private:
  friend ShardedProgram load(const std::filesystem::path& path, const Mesh& mesh,
                             const Distribution& distribution, const Options& options);
  ShardedProgram(std::shared_ptr<detail::LoadedShards> loaded, std::string entry)
      : loaded_(std::move(loaded)), entry_(std::move(entry)) {}

  std::shared_ptr<detail::LoadedShards> loaded_;
  std::string entry_;
};

/// Each rank reads only its part of the weights.
ShardedProgram load(const std::filesystem::path& path, const Mesh& mesh,
                    const Distribution& distribution, const Options& options = {});

}  // namespace tilestitch
