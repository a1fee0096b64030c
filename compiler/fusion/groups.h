#pragma once

#include <vector>

#include "compiler/fusion/placement.h"

namespace tilestitch::fusion {

/// A root within a kernel, and the space that the kernel walks to compute it.
struct Member {
  ir::Value value;
  /// For a reduction, its operand's shape. Otherwise any shape with the element count of the value,
  /// or of what it places.
  Shape domain;
  /// The axes of the domain that tell rows apart, and those that run within a row. An axis of size
  /// 1 is in neither.
  Axes outer;
  Axes inner;
  std::optional<Placement> placement{};  ///< It is set once the groups are found.

  /// The index in the domain of the value's element at `index`.
  Shape domain_index(const Shape& index) const;
};

/// The roots that share a kernel, in graph order, or else a step.
struct Group {
  std::vector<Member> members;
  const ir::Node* step = nullptr;
};

struct Grouping {
  std::vector<Group> groups;  ///< In an order that they can run in.
  std::vector<bool> escapes;  ///< By value id: whether anything outside its group needs the root.
};

/// A root joins the kernel of a root that it reads, if it reads only from its own row of it.
/// No kernel spans a step.
Grouping find_groups(const ir::Graph& graph, const Roots& roots);

}  // namespace tilestitch::fusion
