#pragma once

#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// The cotangents of a primitive's operands, given that of its result. The list may leave out, or
/// leave empty, those that are not `needed`.
std::vector<Value> pull_back(const ir::Node& node, Value cotangent,
                             const std::vector<bool>& needed);

}  // namespace tilestitch::ops
