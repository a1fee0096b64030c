#include "api/frozen_weights.h"

namespace tilestitch {

std::vector<Tensor> FrozenWeights::prepared_for(const CompiledGraph& program,
                                                const std::vector<Tensor>& inputs, int threads) {
  const std::scoped_lock lock(mutex_);
  std::vector<Tensor> prepared;
  for (const CompiledGraph::Preparation& preparation : program.preparations()) {
    std::vector<Tensor> weights;
    std::vector<const void*> addresses;
    weights.reserve(preparation.weights.size());
    addresses.reserve(preparation.weights.size());
    for (const int position : preparation.weights) {
      addresses.push_back(weights.emplace_back(inputs.at(position)).raw_data());
    }
    Part& part = parts_[{preparation.recipe, addresses}];
    if (part.prepared.empty()) part = {weights, preparation.run(weights, threads)};
    prepared.insert(prepared.end(), part.prepared.begin(), part.prepared.end());
  }
  return prepared;
}

}  // namespace tilestitch
