#include "compiler/ir/conditions.h"

namespace tilestitch::ir {

std::vector<Guard> conditions_of(const Node& node) {
  std::vector<Guard> conditions;
  if (node.is_step() || node.op == Op::input) return conditions;
  const Shape& shape = node.type().shape;
  for (const Sym& size : shape) conditions.push_back(Guard::at_most(0, size));

  const Sym count = element_count(shape);
  const auto add_reach = [&](const Sym& start, const Shape& sizes, const Shape& steps,
                             const Sym& extent) {
    Sym low = start;
    Sym high = start;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      (provably_at_most(steps[i], -1) ? low : high) += (sizes[i] - 1) * steps[i];
    }
    for (Guard guard : {Guard::at_most(0, low), Guard::at_most(high + 1, extent)}) {
      // A view that turns out empty reaches nothing.
      if (node.graph->depends_on_data(count) && guard.proven() != true) {
        guard.difference = min(guard.difference, count);
      }
      conditions.push_back(guard);
    }
  };
  const Shape source = node.operands.empty() ? Shape{} : node.operands[0].shape();
  const bool is_view_of_nothing = (node.op == Op::slice || node.op == Op::strided) &&
                                  !node.graph->depends_on_data(count) &&
                                  count.evaluate(node.graph->symbols) == 0;
  if (is_view_of_nothing) {
    conditions.push_back(Guard::equal(count, 0));
  } else if (node.op == Op::reshape) {
    conditions.push_back(Guard::equal(count, element_count(source)));
  } else if (node.op == Op::strided) {
    add_reach(node.get<Sym>("offset"), shape, node.get<Shape>("strides"), element_count(source));
  } else if (node.op == Op::slice) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      add_reach(node.get<Shape>("starts")[axis], {shape[axis]}, {node.get<Shape>("steps")[axis]},
                source[axis]);
    }
  } else if (node.op == Op::sort) {
    conditions.push_back(Guard::at_most(node.get<Sym>("count"), source[node.integer("axis")]));
  }
  std::erase_if(conditions, [](const Guard& it) { return it.proven() == true; });
  return conditions;
}

}  // namespace tilestitch::ir
