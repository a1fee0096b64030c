#pragma once

#include <vector>

#include "compiler/ir/graph.h"

// The rule of `flex_attention` or `attention_backward` is a body that a kernel can inline whole. It
// takes the scores, and then the operands that follow the node's matrices.
namespace tilestitch::ir {

/// How many of the node's first operands are matrices. The table of blocks is the last, if any.
inline std::ptrdiff_t matrices_of_ruled(const Node& node) {
  return (node.op == Op::flex_attention ? 3 : 6) + (node.has("block") ? 1 : 0);
}

/// Throws UserError unless a kernel can run the rule on any score by itself.
void expect_inlinable(const Graph& rule, bool has_gain);

/// Makes a rule of the nodes since `scores` that lead to `results`. It adds to `operands` what the
/// rule captures: older values, and those that cannot be inlined.
Body cut_out_rule(Value scores, const std::vector<Value>& results, std::vector<Value>& operands);

}  // namespace tilestitch::ir
