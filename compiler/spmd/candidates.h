#pragma once

#include "compiler/spmd/propagate.h"

// The legal ways to run a node.
namespace tilestitch::sharding {

/// Those that are near to how its operands lie. Of equally good ones, the first is to be taken.
std::vector<Choice> candidates(const ir::Node& node, const std::vector<Sharding>& given,
                               const Sizes& mesh);

/// The one with this result, and no partial operand.
std::optional<Choice> choice_giving(const ir::Node& node, const Sharding& result,
                                    const Sizes& mesh);

}  // namespace tilestitch::sharding
