#include "distributed/named_placements.h"
#include "distributed/ranks.h"
#include "distributed/sharded_call.h"
#include "distributed/sharded_graph.h"
#include "distributed/shards.h"
#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"
#include "serving/loaded_program.h"
#include "serving/ports.h"
#include "serving/program_file.h"

namespace tilestitch {

using detail::ShardedCall;

namespace detail {

class LoadedShards {
 public:
  LoadedShards(const std::filesystem::path& path, Mesh mesh, Distribution distribution,
               const Options& options)
      : mesh_(std::move(mesh)),
        distribution_(std::move(distribution)),
        settings_(settings_for_loading(options)),
        entries_(read_program(path)),
        file_(read_weights(path, entries_)),
        frozen_(std::make_shared<FrozenWeights>(settings_)) {
    expect_each_matches(distribution_.named, entries_);
    for (const auto& [entry, graph] : entries_) {
      signatures_.emplace(entry, graph);
      for (const ir::Value& input : graph.inputs()) {
        if (role_of(input) == Role::weight && !weights_.contains(name_of(input)))
          weights_.emplace(name_of(input), part_of_file(input));
      }
    }
  }

  const Mesh& mesh() const { return mesh_; }
  int timeout() const { return settings_.timeout; }

  const ir::Entry& entry(const std::string& name) const {
    return choose_entry(entries_, name, &ir::Entry::name);
  }

  ShardedState new_state() const {
    ShardedState state;
    for (const auto& [entry, graph] : entries_) {
      for (const ir::Value& input : graph.inputs()) {
        if (role_of(input) != Role::state || state.contains(name_of(input))) continue;
        std::int64_t zero = 0;
        const Tensor start = input.node->has("zeros")
                                 ? Tensor::borrow(&zero, input.dtype(), evaluate(input.shape(), {}),
                                                  Sizes(input.rank(), 0))
                                 : file_.at(name_of(input));
        state.emplace(name_of(input), distribute_tensor(start, mesh_, placements_of(input)));
      }
    }
    return state;
  }

  std::vector<ShardedTensor> run(const ir::Entry& entry, const std::vector<AnyTensor>& arguments,
                                 const ShardedState& state) {
    std::vector<Tensor> shapes(arguments.size());
    std::ranges::transform(arguments, shapes.begin(), [](const AnyTensor& it) {
      const auto* sharded = std::get_if<ShardedTensor>(&it);
      return sharded == nullptr ? std::get<Tensor>(it)
             : sharded->shape().empty()
                 ? sharded->full()
                 : Tensor::borrow(nullptr, sharded->dtype(), sharded->shape());
    });
    const Bindings symbols = signatures_.at(entry.name).bind(shapes);
    std::vector<AnyTensor> inputs;
    auto argument = arguments.begin();
    for (const ir::Value& input : entry.graph.inputs()) {
      const Role role = role_of(input);
      inputs.push_back(role == Role::argument ? *argument++
                       : role == Role::seed ? AnyTensor()
                                            : held(input, role == Role::state ? state : weights_));
    }
    return graph_for(entry, inputs).run(inputs, symbols);
  }

  ShardedGraph& graph_for(const ir::Entry& entry, const std::vector<AnyTensor>& inputs) {
    const sharding::Request request =
        as_they_lie(request_for(entry.graph, mesh_.shape(), distribution_), inputs);
    const std::scoped_lock lock(compiling_);
    return graphs_
        .try_emplace({entry.name, join(request.inputs)}, entry.graph, mesh_, request, settings_,
                     frozen_)
        .first->second;
  }

 private:
  Placements placements_of(ir::Value input) const {
    const Placements placements =
        or_replicated(placements_named(distribution_.named, name_of(input)), mesh_.shape());
    arrange(placements, sharding::describe_input(input), input.shape(), mesh_.shape());
    return placements;
  }

  /// Whole rows stay in the file's mapping. Columns are copied, so that they lie side by side.
  ShardedTensor part_of_file(ir::Value input) const {
    const Tensor& whole = file_.at(name_of(input));
    std::vector<Tensor> locals = views_for_ranks(whole, mesh_, placements_of(input));
    for (std::size_t i = 0; i < locals.size(); ++i) {
      Tensor& it = locals[i];
      if (!has_strides(it, evaluate(contiguous_strides(to_shape(it.shape())), {}))) it = it.clone();
      it = cuda::kept_on(Ranks::of(mesh_).device_of(i), it);
    }
    return Ranks::tensor(mesh_, whole.shape(), whole.dtype(), placements_of(input), locals);
  }

  static AnyTensor held(ir::Value input, const ShardedState& tensors) {
    const auto found = tensors.find(name_of(input));
    if (found == tensors.end() ||
        input.type() != ir::Type{found->second.dtype(), to_shape(found->second.shape())}) {
      fail("the program needs the state '{}', a {}: pass it what new_state() makes", name_of(input),
           input.type());
    }
    return found->second;
  }

  Mesh mesh_;
  Distribution distribution_;
  Settings settings_;
  std::vector<ir::Entry> entries_;
  formats::NamedTensors file_;
  std::shared_ptr<FrozenWeights> frozen_;
  std::map<std::string, Signature> signatures_;
  ShardedState weights_;
  Turn compiling_;
  std::map<std::pair<std::string, std::string>, ShardedGraph> graphs_;
};

}  // namespace detail

ShardedProgram ShardedProgram::entry(const std::string& name) const {
  return {loaded_, loaded_->entry(name).name};
}

std::vector<Port> ShardedProgram::inputs() const {
  return input_ports(loaded_->entry(entry_).graph);
}

const Mesh& ShardedProgram::mesh() const { return loaded_->mesh(); }

ShardedState ShardedProgram::new_state() const {
  return ShardedCall(mesh(), ShardedCall::Kind::local).run([&] { return loaded_->new_state(); });
}

std::vector<ShardedTensor> ShardedProgram::run(const std::vector<AnyTensor>& inputs,
                                               const ShardedState& state) const {
  return ShardedCall(mesh(), ShardedCall::Kind::collective, loaded_->timeout()).run([&] {
    return loaded_->run(loaded_->entry(entry_), inputs, state);
  });
}

std::string ShardedProgram::explain() const {
  return to_string(loaded_->graph_for(loaded_->entry(entry_), {}).report());
}

ShardedProgram load(const std::filesystem::path& path, const Mesh& mesh,
                    const Distribution& distribution, const Options& options) {
  return ShardedCall(mesh, ShardedCall::Kind::local).run([&] {
    return ShardedProgram(std::make_shared<detail::LoadedShards>(path, mesh, distribution, options),
                          "");
  });
}

}  // namespace tilestitch
