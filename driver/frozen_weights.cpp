#include "driver/frozen_weights.h"

#include "driver/packed_files.h"
#include "runtime/backend.h"
#include "runtime/strided.h"

namespace tilestitch {

std::vector<Tensor> FrozenWeights::prepared_for(const CompiledGraph& program,
                                                const std::vector<Tensor>& inputs, int threads,
                                                const Versions& versions) {
  const std::scoped_lock lock(preparing_);
  std::map<Key, std::weak_ptr<Part>> made;  // Others see them only once they are filled.
  std::vector<std::shared_ptr<Part>> parts;
  std::vector<Packing> missing;
  for (const CompiledGraph::Preparation& preparation : program.preparations()) {
    std::vector<Tensor> weights;
    Key key{preparation.recipe, program.device().index(), {}};
    for (const int position : preparation.weights) {
      std::get<2>(key).emplace_back(weights.emplace_back(inputs.at(position)).raw_data(),
                                    versions.contains(position) ? versions.at(position) : "");
    }
    const auto known = parts_.find(key);
    std::weak_ptr<Part>& entry = made[key];
    if (entry.expired() && known != parts_.end()) entry = known->second;
    if (parts.emplace_back(entry.lock())) continue;
    entry = parts.back() = std::make_shared<Part>(Part{weights, {}});
    missing.push_back({preparation, std::move(weights), parts.back()->prepared});
  }
  if (cache_ && is_host(program.device())) map_packed_files(missing, *cache_, threads);
  for (const auto& [preparation, weights, results] : missing) {
    if (results.empty()) results = preparation.run(weights, threads);
  }
  std::vector<Tensor> prepared;
  for (const std::shared_ptr<Part>& part : parts) {
    for (const Tensor& it : part->prepared) prepared.push_back(held_by(part, it));
  }
  const NoFork publishing;
  std::erase_if(parts_, [](const auto& it) { return it.second.expired(); });
  parts_.merge(made);
  return prepared;
}

std::vector<Tensor> FrozenWeights::placed_for(const CompiledGraph& program,
                                              std::vector<Tensor> weights) {
  const Device device = program.device();
  const std::scoped_lock lock(preparing_);
  for (const int position : program.inputs_in_use()) {
    if (position >= std::ssize(weights)) break;  // The rest are prepared.
    Tensor& weight = weights[position];
    if (is_placeholder(weight) || weight.device() == device) continue;
    const std::string layout = fmt::format("{} {}", describe(weight), bracketed(weight.strides()));
    auto& known = parts_[{Digest{}, device.index(), {{weight.raw_data(), layout}}}];
    std::shared_ptr<Part> part = known.lock();
    if (!part) known = part = std::make_shared<Part>(Part{{weight}, {kept_on(device, weight)}});
    weight = held_by(part, part->prepared[0]);
  }
  return weights;
}

void FrozenWeights::forget() {
  const std::scoped_lock lock(preparing_);
  const NoFork publishing;
  parts_.clear();
}

}  // namespace tilestitch
