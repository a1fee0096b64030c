#include "distributed/sharded_graph.h"

#include "base/check.h"
#include "compiler/ir/text.h"
#include "distributed/ranks.h"
#include "distributed/shards.h"
#include "driver/seed.h"
#include "runtime/backend.h"
#include "runtime/strided.h"

namespace tilestitch {
namespace {

using detail::Ranks;

std::string type_text(const AnyTensor& tensor) {
  return std::visit(
      [](const auto& it) { return fmt::format("{}{}", it.dtype(), bracketed(it.shape())); },
      tensor);
}

}  // namespace

ShardedGraph::ShardedGraph(const ir::Graph& graph, Mesh mesh, sharding::Request request,
                           Settings settings, std::shared_ptr<FrozenWeights> frozen)
    : mesh_(std::move(mesh)),
      settings_(std::move(settings)),
      expansion_(graph, std::move(request)),
      frozen_(std::move(frozen)) {
  const Ranks& ranks = Ranks::of(mesh_);
  if (settings_.threads == 0) settings_.threads = ranks.threads;
  const ir::Graph& global = expansion_.global();
  if (!ranks.are_threads()) {
    // The first rank's graph shows the collectives, whose choice may follow the typical sizes.
    const ir::Graph first = expansion_.for_rank(Sizes(mesh_.shape().size(), 0)).graph;
    identity_ = to_string(
        digest({ir::outline_of(global).text, ir::outline_of(first).text,
                join(expansion_.request().inputs), join(expansion_.output_placements())}));
  }
  std::ranges::transform(global.inputs(), std::back_inserter(roles_), role_of);
  std::map<std::string, std::shared_ptr<const CompiledGraph>> alike;
  for (const std::int64_t position : ranks.local_positions()) {
    sharding::Expansion::Local local = expansion_.for_rank(coordinate_of(position, mesh_.shape()));
    messages_ = std::move(local.messages);
    const Device device = ranks.device_of(locals_.size());
    auto& compiled = alike[to_string(device) + ir::outline_of(local.graph).text];
    if (!compiled) {
      Settings own = for_device(settings_, device);
      if (is_host(device) && find_target(own.target).backend != BackendId::kCpu)
        fail("the target is '{}', but the mesh has no GPUs: make it on CUDA", own.target);
      if (own.jobs == 0 && ranks.are_threads()) own.jobs = usable_threads(0);
      compiled = std::make_shared<const CompiledGraph>(local.graph, own);
      compiled->load_all();  // Now, while no other rank is waiting in a collective.
    }
    locals_.push_back({compiled});
  }
}

std::vector<ShardedTensor> ShardedGraph::run(const std::vector<AnyTensor>& inputs,
                                             const Bindings& symbols) {
  const Ranks& ranks = Ranks::of(mesh_);
  const ir::Graph& global = expansion_.global();
  const Tensor seed = Tensor::from({}, Sizes{0});
  std::int64_t& number = *seed.data<std::int64_t>();  // The shards are views of it.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (roles_.at(i) != Role::seed) continue;
    const auto& given = std::get<Tensor>(inputs[i]);
    number = *(given.raw_data() != nullptr ? given : detail::draw_seed()).data<std::int64_t>();
  }
  // What can fail comes before agree(), since a later failure would end the mesh for all ranks.
  const Shards shards = shards_of(inputs, seed);
  std::call_once(packed_, [&] {
    for (std::size_t i = 0; i < locals_.size(); ++i)
      locals_[i].prepared =
          frozen_->prepared_for(*locals_[i].compiled, shards[i], settings_.threads);
  });
  if (!ranks.are_threads()) {
    const std::string sizes = join(symbols, " ", [](const auto& it) { return it.second; });
    number = ranks.agree(fmt::format("runs the program {:.8} on {} ({} {})", identity_,
                                     join(inputs, ", ", type_text), sizes, identity_),
                         settings_.timeout, number);
  }

  Shards results(locals_.size());
  Bindings measured = symbols;
  ranks.compute(settings_.timeout, [&](std::size_t i, const Communicator& communicator) {
    Host host;
    host.communicator = &communicator;
    host.result_device = ranks.device_of(i);
    Bindings own = symbols;
    results[i] =
        locals_[i].compiled->run(shards[i], locals_[i].prepared, own, host, settings_.threads);
    if (i == 0) measured = std::move(own);
  });
  write_back(inputs, shards);

  if (locals_.empty()) measured.insert(global.symbols.begin(), global.symbols.end());
  std::vector<ShardedTensor> outputs;
  for (std::size_t i = 0; i < global.outputs.size(); ++i) {
    std::vector<Tensor> locals;
    for (const std::vector<Tensor>& it : results) locals.push_back(it[i]);
    const ir::Value output = global.outputs[i];
    outputs.push_back(Ranks::tensor(mesh_, evaluate(output.shape(), measured), output.dtype(),
                                    expansion_.output_placements()[i], std::move(locals)));
  }
  return outputs;
}

ShardedGraph::Shards ShardedGraph::shards_of(const std::vector<AnyTensor>& inputs,
                                             const Tensor& seed) const {
  Shards shards(locals_.size());
  std::vector<Tensor> all;
  Sizes written;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Value input = expansion_.global().inputs().at(i);
    const bool is_written = input.graph().updated_inputs().contains(static_cast<int>(i));
    std::vector<Tensor> locals;
    const auto note = [&](const Tensor& it) {
      if (is_written) written.push_back(std::ssize(all));
      all.push_back(it);
    };
    if (const auto* sharded = std::get_if<ShardedTensor>(&inputs[i])) {
      if (!Ranks::of(sharded->mesh()).is_same(Ranks::of(mesh_)))
        fail("{} lies on another mesh", sharding::describe_input(input));
      locals = Ranks::locals_of(*sharded);
      std::ranges::for_each(locals, note);
    } else {
      const Tensor whole = roles_[i] == Role::seed ? seed : std::get<Tensor>(inputs[i]);
      note(whole);
      locals = views_for_ranks(whole, mesh_, expansion_.request().inputs[i]);
      // Replicas must not all write to one memory.
      for (Tensor& it : locals) it = is_written ? it.clone() : it;
    }
    for (std::size_t rank = 0; rank < shards.size(); ++rank) shards[rank].push_back(locals[rank]);
  }
  if (const auto shared = find_overlap(all, written))
    fail("a {} is updated in place, but overlaps itself or another input", describe(all[*shared]));
  return shards;
}

void ShardedGraph::write_back(const std::vector<AnyTensor>& inputs, const Shards& shards) const {
  if (shards.empty()) return;
  for (const int i : expansion_.global().updated_inputs()) {
    const auto* whole = std::get_if<Tensor>(&inputs[i]);
    if (whole == nullptr) continue;
    std::vector<Tensor> locals;
    for (const std::vector<Tensor>& it : shards) locals.push_back(it[i]);
    const ShardedTensor updated = Ranks::tensor(mesh_, whole->shape(), whole->dtype(),
                                                expansion_.request().inputs[i], locals);
    copy_elements(updated.full({.timeout = settings_.timeout}), *whole);
  }
}

Report ShardedGraph::report() const {
  Report report = locals_.empty() ? Report{} : locals_.front().compiled->report();
  report.collectives = messages_;
  return report;
}

sharding::Request with_actual_placements(sharding::Request request,
                                         const std::vector<AnyTensor>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto* sharded = std::get_if<ShardedTensor>(&inputs[i]))
      request.inputs.at(i) = sharded->placements();
  }
  return request;
}

std::string placements_key(const std::vector<AnyTensor>& inputs) {
  return join(inputs, ";", [](const AnyTensor& it) {
    const auto* sharded = std::get_if<ShardedTensor>(&it);
    return sharded != nullptr ? to_string(sharded->placements()) : "";
  });
}

}  // namespace tilestitch
