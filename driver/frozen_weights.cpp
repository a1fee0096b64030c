#include "driver/frozen_weights.h"

#include "driver/packed_files.h"
#include "runtime/backend.h"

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
    for (const Tensor& it : part->prepared) {
      prepared.push_back(
          Tensor::borrow(it.raw_data(), it.dtype(), it.shape(), it.strides(), part, it.device()));
    }
  }
  const NoFork publishing;
  std::erase_if(parts_, [](const auto& it) { return it.second.expired(); });
  parts_.merge(made);
  return prepared;
}

void FrozenWeights::forget() {
  const std::scoped_lock lock(preparing_);
  const NoFork publishing;
  parts_.clear();
}

}  // namespace tilestitch
