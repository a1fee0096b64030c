#include "api/frozen_weights.h"

#include "api/packed_files.h"

namespace tilestitch {

std::vector<Tensor> FrozenWeights::prepared_for(const CompiledGraph& program,
                                                const std::vector<Tensor>& inputs, int threads) {
  const std::scoped_lock lock(turn_);
  std::map<Key, Part> fresh;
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
    const Key key{preparation.recipe, addresses, program.device().index()};
    const bool is_known = parts_.contains(key);
    const auto [entry, is_new] = (is_known ? parts_ : fresh).try_emplace(key, Part{weights, {}});
    parts.push_back(&entry->second);
    if (is_new) missing.push_back({preparation, std::move(weights), entry->second.prepared});
  }
  if (cache_ && !program.device().is_cuda()) map_packed_files(missing, *cache_, threads);
  for (const auto& [preparation, weights, results] : missing) {
    if (results.empty()) results = preparation.run(weights, threads);
  }
  const NoFork publishing;
  parts_.merge(fresh);
  std::vector<Tensor> prepared;
  for (const Part* part : parts) std::ranges::copy(part->prepared, std::back_inserter(prepared));
  return prepared;
}

}  // namespace tilestitch
