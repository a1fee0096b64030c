#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::sharding {

/// The dims of a node that must be split alike, as in an einsum. A label that the result lacks is
/// combined over, so splitting it makes the result partial.
struct Rule {
  /// For a dim that cannot be split.
  static constexpr int kWhole = -1;

  std::vector<std::vector<int>> operands;
  std::vector<int> result;
  ir::Op combiner = ir::Op::add;
  /// The labels of a gather's or a scatter's table that its indices choose from. A rank needs one
  /// range of such a dim.
  std::vector<int> indexed{};
  /// Whether the first operand must be as partial as the result, as it is combined into that.
  bool accumulates = false;
};

/// For every primitive but reshape, and steps.
Rule rule_for(const ir::Node& node);

/// The operands that may stay partial, if they all are, and give a partial result.
std::vector<int> linear_operands(const ir::Node& node, ir::Op combiner);

}  // namespace tilestitch::sharding
