#include "api/frozen_weights.h"

#include "api/saved/packed_files.h"

namespace tilestitch {

std::vector<Tensor> FrozenWeights::prepared_for(const CompiledGraph& program,
                                                const std::vector<Tensor>& inputs, int threads) {
  const std::scoped_lock lock(mutex_);
  std::vector<const Part*> parts;
  std::vector<Packing> missing;
  for (const CompiledGraph::Preparation& preparation : program.preparations()) {
    std::vector<Tensor> weights;
    std::vector<const void*> addresses;
    weights.reserve(preparation.weights.size());
    addresses.reserve(preparation.weights.size());
    for (const int position : preparation.weights) {
      addresses.push_back(weights.emplace_back(inputs.at(position)).raw_data());
    }
    Part& part = parts_[{preparation.recipe, addresses, program.device().index()}];
    parts.push_back(&part);
    if (!part.prepared.empty()) continue;
    part.weights = weights;
    missing.push_back({preparation, std::move(weights), part.prepared});
  }
  if (cache_ && !program.device().is_cuda()) map_packed_files(missing, *cache_, threads);
  for (const auto& [preparation, weights, results] : missing) {
    if (results.empty()) results = preparation.run(weights, threads);
  }
  std::vector<Tensor> prepared;
  for (const Part* part : parts) std::ranges::copy(part->prepared, std::back_inserter(prepared));
  return prepared;
}

}  // namespace tilestitch
