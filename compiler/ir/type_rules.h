#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// The types of a node's results. If its operands or attributes do not fit, a UserError names the
/// operator and the operands' types.
std::vector<Type> infer_results(const Node& node);

}  // namespace tilestitch::ir
