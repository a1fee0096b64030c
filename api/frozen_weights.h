#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "api/compiled_graph.h"

namespace tilestitch {

/// Folded and packed weights, made once for all the programs that ask. It is for weights that never
/// change.
class FrozenWeights {
 public:
  /// What the program's run() takes beside the inputs. Only the weights among these are read.
  std::vector<Tensor> prepared_for(const CompiledGraph& program, const std::vector<Tensor>& inputs,
                                   int threads);

 private:
  struct Part {
    std::vector<Tensor> weights;  ///< Held, so that no others get their addresses.
    std::vector<Tensor> prepared;
  };

  std::mutex mutex_;
  std::map<std::pair<Digest, std::vector<const void*>>, Part> parts_;
};

}  // namespace tilestitch
