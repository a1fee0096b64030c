#include "distributed/generator_placements.h"
#include "distributed/named_placements.h"
#include "distributed/ranks.h"
#include "distributed/sharded_call.h"
#include "distributed/sharded_graph.h"
#include "distributed/shards.h"
#include "runtime/backend.h"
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
        frozen_(std::make_shared<FrozenWeights>(settings_)) {
    ProgramFile file(path, settings_.precision);
    file_ = file.weights();
    entries_ = std::move(file.entries);
    distribution_.named = or_those_of_generator(distribution_.named, entries_, mesh_.shape());
    expect_each_matches(distribution_.named, entries_);
    ShardedState weights;
    for (const auto& [name, input] : inputs_with(Role::weight, entries_))
      weights.emplace(name, part_of_file(input));
    for (const auto& [name, graph] : entries_) {
      Callee& callee = callees_.emplace(name, Callee{Signature(graph)}).first->second;
      for (const ir::Value& input : graph.inputs()) {
        callee.weights.push_back(role_of(input) == Role::weight ? weights.at(name_of(input))
                                                                : AnyTensor());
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
    for (const auto& [name, input] : inputs_with(Role::state, entries_)) {
      std::int64_t zero = 0;
      const Tensor start = input.node->has("zeros")
                               ? Tensor::borrow(&zero, input.dtype(), evaluate(input.shape(), {}),
                                                Sizes(input.rank(), 0))
                               : file_.at(name);
      state.emplace(name, distribute_tensor(start, mesh_, placements_of(input)));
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
    const Callee& callee = callees_.at(entry.name);
    const Bindings symbols = callee.signature.bind(shapes);
    const std::vector<AnyTensor> inputs =
        callee.signature.all_inputs(callee.weights, arguments, state);
    return graph_for(entry, inputs).run(inputs, symbols);
  }

  ShardedGraph& graph_for(const ir::Entry& entry, const std::vector<AnyTensor>& inputs) {
    Callee& callee = callees_.at(entry.name);
    const std::scoped_lock lock(compiling_);
    // Not at loading, since the distribution need not suit an entry point that is never called.
    if (!callee.request) callee.request = request_for(entry.graph, mesh_.shape(), distribution_);
    const sharding::Request request = with_actual_placements(*callee.request, inputs);
    return callee.graphs
        .try_emplace(join(request.inputs), entry.graph, mesh_, request, settings_, frozen_)
        .first->second;
  }

 private:
  /// What the calls of one entry point share.
  struct Callee {
    Signature signature;
    std::vector<AnyTensor> weights{};  ///< By input, with placeholders for the others.
    std::optional<sharding::Request> request{};
    std::map<std::string, ShardedGraph> graphs{};  ///< By the placements of the inputs.
  };

  Placements placements_of(ir::Value input) const {
    const Placements placements =
        or_replicated(placements_named(distribution_.named, name_of(input)), mesh_.shape());
    resolve_placements(placements, sharding::describe_input(input), input.shape(), mesh_.shape());
    return placements;
  }

  /// Whole rows stay in the file's mapping. Columns are copied, so that they lie side by side.
  ShardedTensor part_of_file(ir::Value input) const {
    const Tensor& whole = file_.at(name_of(input));
    std::vector<Tensor> locals = views_for_ranks(whole, mesh_, placements_of(input));
    for (std::size_t i = 0; i < locals.size(); ++i) {
      Tensor& it = locals[i];
      if (!is_row_major(it)) it = it.clone();
      it = kept_on(Ranks::of(mesh_).device_of(i), it);
    }
    return Ranks::tensor(mesh_, whole.shape(), whole.dtype(), placements_of(input), locals);
  }

  Mesh mesh_;
  Distribution distribution_;
  Settings settings_;
  std::vector<ir::Entry> entries_;
  formats::NamedTensors file_;
  std::shared_ptr<FrozenWeights> frozen_;
  std::map<std::string, Callee> callees_;
  InterruptibleMutex compiling_;
};

}  // namespace detail

ShardedProgram ShardedProgram::entry(const std::string& name) const {
  return {loaded_, loaded_->entry(name).name};
}

std::vector<Port> ShardedProgram::inputs() const {
  return input_ports(loaded_->entry(entry_).graph);
}

std::vector<Port> ShardedProgram::outputs() const {
  return output_ports(loaded_->entry(entry_).graph);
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

std::map<std::string, ShardedTensor> ShardedProgram::run_named(
    const std::map<std::string, AnyTensor>& inputs, const ShardedState& state) const {
  return ShardedCall(mesh(), ShardedCall::Kind::collective, loaded_->timeout()).run([&] {
    return run_by_name(*this, inputs, state);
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
