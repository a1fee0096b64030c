#include "compiler/ops/whole.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"

namespace tilestitch::ops {
namespace {

Value decompose_softmax(const ir::Node& node, Value x) {
  const std::int64_t axis = node.integer("axis");
  const Value weights = unary(Op::exp, below_peak(x, axis));
  const Value total = reduce(Op::add, weights, {axis}, true);
  return node.has("divides") ? weights / total : weights * (like(x, 1.0) / total);
}

/// Sylvester's matrix spreads an outlier over its block, but it would gather a block of equal
/// elements into one. So some rows are negated, by a bent function, whose own transform is flat.
Value decompose_hadamard(Value x) {
  constexpr std::int64_t kBlock = ir::kHadamardBlock;
  const auto sign = [](unsigned bits) { return std::popcount(bits) % 2 == 0 ? 1.0F : -1.0F; };
  const Tensor signs = Tensor::empty({kBlock, kBlock}, DType::f32);
  for (unsigned row = 0; row < kBlock; ++row) {
    for (unsigned column = 0; column < kBlock; ++column)
      signs.data()[row * kBlock + column] = sign(row & column) * sign(row / 8 & row % 8);
  }
  const Value blocks = reshape(x, {floor_div(element_count(x.shape()), kBlock), kBlock});
  return reshape(matmul(blocks, constant(x.graph(), signs)), x.shape());
}

}  // namespace

Value below_peak(Value x, std::int64_t axis) {
  return element_count(x.shape()) == 0 ? x : x - reduce(Op::max, x, {axis}, true);
}

Value convolve(Value x, Value weight, const Shape& steps, const Shape& dilation, const Sym& groups,
               const Shape& shape) {
  const Sym& batch = shape[0];
  const Sym& outputs = shape[1];
  const Shape places(shape.begin() + 2, shape.end());
  const Shape window(weight.shape().begin() + 2, weight.shape().end());
  const Value patches = windows_within(x, window, steps, dilation, places);
  if (outputs == groups) {  // One output for each group makes no matrix to multiply by.
    const Shape taps = concatenated({groups, weight.size(1)}, window);
    const Value grouped = reshape(patches, concatenated(concatenated({batch}, taps), places));
    const Value terms = grouped * reshape(weight, concatenated(taps, Shape(window.size(), 1)));
    return reshape(reduce(Op::add, terms, all_axes(x.rank() + 1, {0, 1}), false), shape);
  }
  const Sym depth = weight.size(1) * element_count(window);
  const Value filters = reshape(weight, {groups, floor_div(outputs, groups), depth});
  return reshape(matmul(filters, reshape(patches, {batch, groups, depth, element_count(places)})),
                 shape);
}

Value decompose(const ir::Node& node, const std::vector<Value>& operands) {
  switch (node.op) {
    case Op::softmax: return decompose_softmax(node, operands[0]);
    case Op::convolution:
      return convolve(operands[0], operands[1], node.get<Shape>("steps"),
                      node.get<Shape>("dilation"), node.get<Sym>("groups"), node.type().shape);
    case Op::hadamard: return decompose_hadamard(operands[0]);
    default: internal_error("a whole operator has no decomposition");
  }
}

bool has_whole_operators(const Graph& graph) {
  const auto is_such_body = [](const auto& attribute) {
    const auto* body = std::get_if<ir::Body>(&attribute.second);
    return body != nullptr && has_whole_operators(**body);
  };
  return std::ranges::any_of(graph.nodes(), [&](const auto& node) {
    return node->family() == ir::Family::whole ||
           std::ranges::any_of(node->attributes, is_such_body);
  });
}

Graph decompose(const Graph& graph, const std::vector<bool>& kept) {
  ir::Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    rewriter.target().origin = node->origin;
    if (node->family() == ir::Family::whole && (kept.empty() || !kept[node->first_id])) {
      rewriter.replace(node->value(), decompose(*node, rewriter[node->operands]));
    } else if (kept.empty()) {
      rewriter.clone_with_bodies(*node, [](const Graph& body) { return decompose(body); });
    } else {
      rewriter.clone(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ops
