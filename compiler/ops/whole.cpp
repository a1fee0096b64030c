#include "compiler/ops/whole.h"

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/ruled_attention.h"
#include "compiler/ops/views.h"
#include "compiler/ops/windows.h"

namespace tilestitch::ops {
namespace {

Value decompose_softmax(const ir::Node& node, Value x) {
  const std::int64_t axis = node.integer("axis");
  const Value weights = unary(Op::exp, below_peak(x, axis));
  const Value total = reduce(Op::add, weights, {axis}, true);
  const Value shares = node.has("divides") ? weights / total : weights * (like(x, 1.0) / total);
  if (!node.has("safe") || element_count(x.shape()) == 0) return shares;
  return where(equal(reduce(Op::max, x, {axis}, true), like(x, lowest(x.dtype()))), like(x, 0.0),
               shares);
}

Value decompose_hadamard(Value x) {
  constexpr std::int64_t kBlock = ir::kHadamardBlock;
  const Tensor signs = Tensor::empty({kBlock, kBlock}, DType::f32);
  for (unsigned row = 0; row < kBlock; ++row) {
    for (unsigned column = 0; column < kBlock; ++column)
      signs.data()[row * kBlock + column] = ir::hadamard_sign(row, column);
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
    case Op::flex_attention:
    case Op::attention_backward: return with_whole_scores(node, operands);
    default: internal_error("a whole operator has no decomposition");
  }
}

bool has_whole_operators(const Graph& graph) {
  return contains(graph, [](const ir::Node& it) { return it.family() == ir::Family::whole; });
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
