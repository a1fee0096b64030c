#pragma once

#include <functional>

#include "compiler/fusion/kernel.h"
#include "compiler/fusion/roots.h"

namespace tilestitch::fusion {

/// Inlines the rule of ruled attention, for the problem at the index `batch`. `buffer_of` gives
/// the kernel's buffer for a root that the rule reads.
ScoreRule build_rule(const ir::Node& attention, const Shape& batch, const Roots& roots,
                     const std::function<int(ir::Value root)>& buffer_of);

}  // namespace tilestitch::fusion
