// The roots that let a transposition be done once, and a tile at a time.

#include <algorithm>

#include "compiler/fusion/roots.h"

namespace tilestitch::fusion {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

bool moves_last_axis(Value value) {
  if (value.op() != Op::permute) return false;
  const std::int64_t last = value.node->integers("axes").back();
  const Node& source = *value.node->operands[0].node;
  return last != value.rank() - 1 &&
         (source.op != Op::input || source.get<Shape>("strides")[last] != 1);
}

/// Whether a transposition should be done once, into memory, and not inlined into its reader.
/// Sliding windows would transpose each element many times. A concat's loads are conditional, which
/// keeps them from being transposed in registers, a tile at a time.
bool wants_transposed_copy(const Node& reader, Value transposed) {
  constexpr std::int64_t kTile = 16;
  const Sym& down = transposed.node->operands[0].size(-1);
  return reader.op == Op::strided ||
         (reader.op == Op::concat && provably_at_most(kTile, min(transposed.size(-1), down)));
}

/// Whether a broadcast would have its readers transpose each element many times.
bool repeats_transposition(const Node& reader, Value operand) {
  if (reader.op != Op::broadcast || operand.size(-1) == 1) return false;
  while (operand.op() == Op::reshape) operand = operand.node->operands[0];
  if (operand.op() != Op::permute) return false;
  Axes axes = operand.node->integers("axes");
  std::erase_if(axes, [&](std::int64_t axis) { return operand.node->operands[0].size(axis) == 1; });
  return !axes.empty() && axes.back() != std::ranges::max(axes);
}

}  // namespace

void Roots::store_transposed(const ir::Graph& graph) {
  for (const auto& node : graph.nodes()) {
    for (const Value& operand : node->operands) {
      if ((moves_last_axis(operand) && wants_transposed_copy(*node, operand)) ||
          (operand.rank() > 0 && repeats_transposition(*node, operand)))
        is_root_[operand.id()] = true;
    }
  }
}

/// Only plain loads are transposed a tile at a time. So what is pieced together, looked up or
/// regrouped along its rows is stored as it lies, before a transposition reads it.
void Roots::store_before_transposing(const ir::Graph& graph) {
  constexpr std::int64_t kShortestSide = 8;
  std::vector<bool> is_pieced(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!can_be_inlined(*node) || node->operands.empty()) continue;
    const Value source = node->operands[0];
    const auto inherits = [&](Value it) { return !contains(it) && is_pieced[it.id()]; };
    if (moves_last_axis(node->value())) {
      if (inherits(source) && provably_at_most(kShortestSide, source.size(-1)))
        is_root_[source.id()] = true;
      continue;
    }
    is_pieced[node->first_id] =
        node->op == Op::concat || node->op == Op::gather ||
        (regroups(*node) && source.op() == Op::permute && !moves_last_axis(source)) ||
        (node->op != Op::broadcast && node->op != Op::strided &&
         std::ranges::any_of(node->operands, inherits));
  }
}

}  // namespace tilestitch::fusion
