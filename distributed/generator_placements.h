#pragma once

#include "compiler/ir/text.h"
#include "tilestitch/spmd.h"

namespace tilestitch {

/// `named`, unless that is empty and the entries are a generator's. Then they are tensor-parallel:
/// the caches are split by heads, and the weights as their places in the graph suggest.
NamedPlacements or_those_of_generator(NamedPlacements named, const std::vector<ir::Entry>& entries,
                                      const Sizes& mesh);

}  // namespace tilestitch
