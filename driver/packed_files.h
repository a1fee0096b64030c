#pragma once

#include <vector>

#include "driver/compiled_graph.h"
#include "runtime/cache/disk_cache.h"

namespace tilestitch {

struct Packing {
  const CompiledGraph::Preparation& preparation;
  std::vector<Tensor> weights;
  std::vector<Tensor>& results;
};

/// Fills in the results from files in the cache, and writes those that are missing. It leaves the
/// ones that are too small to be worth a file, or that cannot be written.
void map_packed_files(const std::vector<Packing>& packings, const DiskCache& cache, int threads);

}  // namespace tilestitch
