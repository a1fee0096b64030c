#include "compiler/ops/vectorize.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// Gives each value of the body the grid's axes before its own. Those along which it does not vary
/// have the size 1.
class Vectorizer {
 public:
  Vectorizer(const Graph& body, const std::vector<Value>& varying, const std::vector<Value>& fixed)
      : graph_(varying.front().graph()),
        grid_(common_shape("vectorize", varying)),
        images_(body.value_count()) {
    constexpr int kMostValues = 2000;  // It bounds the recursion.
    if (body.value_count() > kMostValues) fail("its body has more than {} operators", kMostValues);
    if (contains(body, &ir::Node::is_step)) fail("its body has a step, such as a check or a loop");
    auto input = body.inputs().begin();
    for (const Value& it : varying) images_[input++->id()] = it;
    for (const Value& it : fixed) images_[input++->id()] = widen(everywhere(it));
  }

  Value image_of(Value value) {
    if (images_[value.id()].node == nullptr) images_[value.id()] = compute(*value.node);
    return images_[value.id()];
  }

  Value sum_of(Value value) {
    const ir::Node& node = *value.node;
    const auto sum = [&](int operand) { return sum_of(node.operands[operand]); };
    if (node.op == Op::add) return sum(0) + sum(1);
    if (node.op == Op::cast && is_float(node.operands[0].dtype()))
      return cast(sum(0), math_type(value.dtype()));
    if (node.op != Op::scatter || !node.has("with") || node.combiner() != Op::add ||
        as_literal(node.operands[0]) != Number(0.0))
      return reduce(Op::add, on_grid(value), all_axes(rank()), false);
    std::vector<Value> operands{
        expand(literal(graph_, 0.0, math_type(value.dtype())), value.shape())};
    for (std::size_t i = 1; i < node.operands.size(); ++i)
      operands.push_back(on_grid(node.operands[i]));
    return graph_.add(Op::scatter, operands, node.attributes);
  }

 private:
  std::int64_t rank() const { return std::ssize(grid_); }
  Shape points_of(Value image) const { return take(image.shape(), all_axes(rank())); }
  Value everywhere(Value x) const { return reshape(x, concatenated(Shape(rank(), 1), x.shape())); }
  Value on_grid(Value value) { return expand(image_of(value), concatenated(grid_, value.shape())); }

  Value compute(const ir::Node& node) {
    const DType dtype = math_type(node.type().dtype);
    if (node.operands.empty())
      return widen(everywhere(graph_.add(node.op, {}, node.attributes, node.type())));
    std::vector<Value> operands;
    std::vector<Shape> all_points;
    all_points.reserve(node.operands.size());
    for (const Value& operand : node.operands)
      all_points.push_back(points_of(operands.emplace_back(image_of(operand))));
    const Shape points = broadcast_shapes(all_points).value();
    const Shape shape = concatenated(points, node.type().shape);
    if (node.op == Op::copy) return operands[0];
    if (node.op == Op::cast) return recast(operands[0], dtype);
    if (node.op == Op::gather) {
      const Shape own(node.value().rank(), 1);
      for (std::int64_t axis = 0; axis < rank(); ++axis) {
        operands.insert(operands.begin() + 1 + axis,
                        iota(graph_, concatenated(all_points[0], own), axis));
      }
      for (std::size_t i = 1; i < operands.size(); ++i) operands[i] = expand(operands[i], shape);
      return graph_.add(Op::gather, operands, node.attributes);
    }
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i] = expand(operands[i], concatenated(points, node.operands[i].shape()));
    if (node.op == Op::reshape) return reshape(operands[0], shape);
    if (node.op == Op::broadcast) return expand(operands[0], shape);
    return graph_.add(node.op, operands, shifted_attributes(node), {dtype, shape});
  }

  /// A position that is cast back to i64 is itself again, and needs no check as an index.
  static Value recast(Value x, DType dtype) {
    const bool is_position = x.op() == Op::cast && x.dtype() == DType::i32 &&
                             base_of(x.node->operands[0]).op() == Op::iota;
    return cast(is_position && dtype == DType::i64 ? x.node->operands[0] : x, dtype);
  }

  ir::Attributes shifted_attributes(const ir::Node& node) const {
    ir::Attributes attributes = node.attributes;
    const auto shifted = [&](Shape axes) {
      for (Sym& axis : axes) axis += rank();
      return axes;
    };
    switch (node.op) {
      case Op::permute:
        attributes["axes"] =
            concatenated(to_shape(all_axes(rank())), shifted(node.get<Shape>("axes")));
        break;
      case Op::slice:
        attributes["starts"] = concatenated(Shape(rank(), 0), node.get<Shape>("starts"));
        attributes["steps"] = concatenated(Shape(rank(), 1), node.get<Shape>("steps"));
        break;
      case Op::reduce: attributes["axes"] = shifted(node.get<Shape>("axes")); break;
      case Op::scan:
      case Op::concat: attributes["axis"] = node.get<Sym>("axis") + rank(); break;
      case Op::matmul: break;
      default:
        if (node.family() != ir::Family::elementwise) fail("its body has a {}", node.op);
    }
    return attributes;
  }

  Graph& graph_;
  Shape grid_;
  std::vector<Value> images_;
};

}  // namespace

Value at_each_point(const Graph& body, int output, const std::vector<Value>& varying,
                    const std::vector<Value>& fixed) {
  return Vectorizer(body, varying, fixed).image_of(body.outputs.at(output));
}

Value sum_over_points(const Graph& body, int output, const std::vector<Value>& varying,
                      const std::vector<Value>& fixed) {
  return Vectorizer(body, varying, fixed).sum_of(body.outputs.at(output));
}

}  // namespace tilestitch::ops
