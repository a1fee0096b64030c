#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <tuple>
#include "api/compiled_graph.h"
#include "runtime/cache/disk_cache.h"

namespace tilestitch {

/// Folded and packed weights, made once for all the programs that ask. It is for weights that never
/// change.
class FrozenWeights {
 public:
  FrozenWeights() = default;
  /// Keeps the large ones in the disk cache, from which every process maps the same copy.
  explicit FrozenWeights(const Settings& settings) : cache_(settings) {}

  /// What the program's run() takes beside the inputs. Only the weights among these are read.
  std::vector<Tensor> prepared_for(const CompiledGraph& program, const std::vector<Tensor>& inputs,
                                   int threads);

 private:
  struct Part {
    std::vector<Tensor> weights;  ///< Held, so that no others get their addresses.
    std::vector<Tensor> prepared;
  };

  std::optional<DiskCache> cache_;
  std::mutex mutex_;
  std::map<std::tuple<Digest, std::vector<const void*>, int>, Part> parts_;
};

}  // namespace tilestitch
