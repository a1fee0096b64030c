#include "driver/frozen_weights.h"

#include "driver/packed_files.h"

namespace tilestitch {

std::vector<Tensor> FrozenWeights::prepared_for(const CompiledGraph& program,
                                                const std::vector<Tensor>& inputs, int threads) {
  const std::scoped_lock lock(turn_);
  std::map<Key, std::weak_ptr<Part>> known = parts_;
  std::erase_if(known, [](const auto& it) { return it.second.expired(); });
  std::vector<std::shared_ptr<Part>> parts;
  std::vector<Packing> missing;
  for (const CompiledGraph::Preparation& preparation : program.preparations()) {
    std::vector<Tensor> weights;
    std::vector<const void*> addresses;
    weights.reserve(preparation.weights.size());
    addresses.reserve(preparation.weights.size());
    for (const int position : preparation.weights) {
      addresses.push_back(weights.emplace_back(inputs.at(position)).raw_data());
    }
    std::weak_ptr<Part>& entry = known[{preparation.recipe, addresses, program.device().index()}];
    if (parts.emplace_back(entry.lock())) continue;
    entry = parts.back() = std::make_shared<Part>(Part{weights, {}});
    missing.push_back({preparation, std::move(weights), parts.back()->prepared});
  }
  if (cache_ && !program.device().is_cuda()) map_packed_files(missing, *cache_, threads);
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
  parts_.swap(known);
  return prepared;
}

void FrozenWeights::forget() {
  const std::scoped_lock lock(turn_);
  const NoFork publishing;
  parts_.clear();
}

}  // namespace tilestitch
