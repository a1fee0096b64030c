#include "compiler/fusion/placement.h"

#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"

namespace tilestitch::fusion {
namespace {

/// A copy of a permutation, which lies in memory as the permuted value would.
std::optional<Placement> as_permuted(ir::Value copy, const Roots& roots) {
  const ir::Value permuted = copy.node->operands[0];
  if (permuted.op() != ir::Op::permute || roots.contains(permuted)) return std::nullopt;
  Placement placement{permuted.node->operands[0], permuted.node->integers("axes"),
                      Shape(copy.rank(), 0)};
  const Shape index = index_variables("p", placement.source.shape());
  if (offset_at(placement.index_of(index), roots.strides_of(copy)) !=
      flatten_index(index, placement.source.shape()))
    return std::nullopt;
  return placement;
}

std::optional<Placement> as_padded(ir::Value root, const Roots& roots) {
  // For fewer, the borders are not worth a kernel.
  constexpr std::int64_t kFewestElements = 1 << 14;
  if (typical_elements(root) < kFewestElements) return std::nullopt;
  Placement placement{root, all_axes(root.rank()), Shape(root.rank(), 0)};
  for (ir::Value& it = placement.source; it == root || !roots.contains(it);) {
    const auto inside = it.op() == ir::Op::concat ? ops::inside_padding(it) : std::nullopt;
    if (!inside) break;
    const std::int64_t axis = it.node->integer("axis");
    Shape starts = placement.starts;
    for (const ir::Value& part : it.node->operands) {
      if (part == *inside) {
        placement.starts = starts;
      } else {
        placement.borders.push_back({part, starts});
      }
      starts[axis] += part.size(axis);
    }
    it = *inside;
  }
  return placement.borders.empty() ? std::nullopt : std::optional(placement);
}

}  // namespace

Shape Placement::index_of(const Shape& index) const {
  Shape placed = take(index, order);
  for (std::size_t axis = 0; axis < placed.size(); ++axis) placed[axis] += starts[axis];
  return placed;
}

std::optional<Placement> placement_of(ir::Value root, const Roots& roots) {
  if (root.op() == ir::Op::copy) return as_permuted(root, roots);
  const bool may_pad =
      root.op() == ir::Op::concat && !is_assembled(*root.node) && roots.policy().pads_in_place;
  return may_pad ? as_padded(root, roots) : std::nullopt;
}

}  // namespace tilestitch::fusion
