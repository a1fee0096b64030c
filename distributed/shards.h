#pragma once

#include "base/placements.h"
#include "tilestitch/mesh.h"

namespace tilestitch {

/// For each rank of this process, its part of `whole`, as a view where that can be.
std::vector<Tensor> views_for_ranks(const Tensor& whole, const Mesh& mesh,
                                    const Placements& placements);

/// Placements that replicate, if these are empty.
Placements or_replicated(const Placements& placements, const Sizes& mesh);

}  // namespace tilestitch
