#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "base/locks.h"
#include "driver/compiled_graph.h"
#include "runtime/cache/disk_cache.h"

namespace tilestitch {

/// Folded and packed weights, made once for all the programs that ask, and kept while one of them
/// holds the tensors. It does not itself notice when a weight changes.
class FrozenWeights {
 public:
  /// By the position of an input, any text that the caller changes whenever that weight has
  /// changed, or another has taken its address. Weights that have owners and never change need
  /// none.
  using Versions = std::map<int, std::string>;

  FrozenWeights() = default;
  /// Keeps the large ones in the disk cache, from which every process maps the same copy.
  explicit FrozenWeights(const Settings& settings) : cache_(settings) {}

  /// What the program's run() takes beside the inputs. Only the weights among these are read.
  std::vector<Tensor> prepared_for(const CompiledGraph& program, const std::vector<Tensor>& inputs,
                                   int threads, const Versions& versions = {});

  /// The same weights, with a copy on the program's device of each that its calls use. Those that
  /// are only folded or quantised take no memory there. The weights must never change.
  std::vector<Tensor> placed_for(const CompiledGraph& program, std::vector<Tensor> weights);

  /// What is asked for from now on is made anew.
  void forget();

 private:
  /// The recipe, the device, and the address and version of each weight.
  using Key = std::tuple<Digest, int, std::vector<std::pair<const void*, std::string>>>;

  struct Part {
    std::vector<Tensor> weights;  ///< Held, so that no others get their addresses.
    std::vector<Tensor> prepared;
  };

  std::optional<DiskCache> cache_;
  InterruptibleMutex preparing_;
  std::map<Key, std::weak_ptr<Part>> parts_;
};

}  // namespace tilestitch
