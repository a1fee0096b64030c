#include "serving/quantize/stored.h"

#include "compiler/ir/rewriter.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/views.h"

namespace tilestitch::quantization {
namespace {

/// Takes x as [outer, second, third].
Value with_axes_swapped(Value x, const Sym& second, const Sym& third, const Shape& shape) {
  if (second != 1 && third != 1) x = ops::transpose(ops::reshape(x, {-1, second, third}), 1, 2);
  return ops::reshape(x, shape);
}

/// Applies the views and casts that lead from an input to `view`, to another value. A gather
/// among them takes its indices from `image`, which stands for `view` in the new graph.
Value viewed_like(Value view, Value other, Value image) {
  if (view.op() == Op::input) return other;
  const Node& node = *view.node;
  std::vector<Value> operands =
      node.op == Op::gather ? ops::under_casts(image).node->operands : node.operands;
  operands[0] = viewed_like(node.operands[0], other, image);
  return other.graph().add(node.op, operands, node.attributes, node.type());
}

}  // namespace

std::int64_t Stored::bytes() const {
  const auto of = [](const Tensor& it) { return it.numel() * bytes_of(it.dtype()); };
  return of(elements) + (quantizes(precision) ? of(scales) : 0);
}

Precision precision_for(const Layer& layer, Precision wanted) {
  if (wanted == Precision::bf16 && is_half(layer.weights.dtype())) return Precision::full;
  if (wanted == Precision::int4 && !ops::suits_nibbles(layer.arrangement.rows, layer.matrices))
    return Precision::int8;
  return wanted;
}

Stored store(const Layer& layer, Precision wanted, Jit& jit, const Hessian* hessian) {
  const Precision precision = precision_for(layer, wanted);
  if (precision == Precision::full) return {precision, layer.weights};
  Draft draft;
  const Value weights =
      add_argument(draft.graph, {layer.weights.dtype(), to_shape(layer.weights.shape())});
  if (precision == Precision::bf16) {
    draft.graph.outputs = {ops::cast(weights, DType::bf16)};
    return {precision, jit.run(draft, {layer.weights})[0]};
  }
  const auto& [depth, inner, shape] = layer.arrangement;
  const Value rows = with_axes_swapped(ops::cast(weights, DType::f32), depth, inner, shape);
  const bool feeds_back = precision == Precision::int4 && hessian != nullptr;
  const auto [codes, scales] = feeds_back ? ops::before_rounding(rows)
                                          : ops::quantize_weights(rows, precision, layer.matrices);
  draft.graph.outputs = {codes, scales};
  const std::vector<Tensor> made = jit.run(draft, {layer.weights});
  const auto rounded =
      feeds_back ? round_with_feedback(made[0], *hessian, jit.settings().threads) : made[0];
  return rounded ? Stored{precision, *rounded, made[1]} : store(layer, precision, jit);
}

Value add_stored(ir::Graph& graph, formats::NamedTensors& weights, const Layer& layer,
                 const Stored& stored) {
  const auto add = [&](const std::string& part, const Tensor& tensor) {
    std::string name = layer.name + "." + part;
    while (!weights.try_emplace(name, tensor).second) name += '_';
    const Shape shape = to_shape(tensor.shape());
    return graph.add(Op::input, {},
                     {{"name", name}, {"strides", contiguous_strides(shape)}, {"weight", Sym(1)}},
                     {tensor.dtype(), shape});
  };
  if (!quantizes(stored.precision))
    return ops::cast(add(to_string(stored.precision), stored.elements), layer.weights.dtype());
  const auto& [depth, inner, shape] = layer.arrangement;
  const Value padded =
      graph.add(Op::dequantize, {add("codes", stored.elements), add("scales", stored.scales)});
  const Value rows = ops::slice(padded, -1, 0, shape.back());
  return ops::cast(with_axes_swapped(rows, inner, depth, to_shape(layer.weights.shape())),
                   layer.weights.dtype());
}

Value add_use(const Use& use, std::vector<Value> operands, Value weights, Precision precision) {
  const Node& node = *use.node;
  weights.graph().origin = node.origin;
  operands[use.operand] = viewed_like(node.operands[use.operand], weights, operands[use.operand]);
  if (precision == Precision::bf16 && node.op != Op::gather) {
    Value& x = operands[1 - use.operand];
    x = ops::cast(ops::cast(x, DType::bf16), x.dtype());
  }
  return weights.graph().add(node.op, operands, node.attributes, node.type());
}

Draft with_mix(const Model& model, const ir::Graph& graph, const Mix& mix) {
  ir::Rewriter rewriter(graph);
  Draft draft{.weights = model.weights};
  std::map<int, Value> images;  // By layer.
  for (const auto& node : graph.nodes()) {
    const bool is_weight = node->op == Op::input && role_of(node->value()) == Role::weight;
    const auto named =
        is_weight ? model.layer_named.find(name_of(node->value())) : model.layer_named.end();
    if (named != model.layer_named.end() && mix[named->second].precision != Precision::full) {
      const int layer = named->second;
      rewriter.target().origin = nullptr;
      if (!images.contains(layer))
        images[layer] =
            add_stored(rewriter.target(), draft.weights, model.layers[layer], mix[layer]);
      rewriter.replace(node->value(), images[layer]);
    } else if (const auto use = model.uses.find(node.get());
               use != model.uses.end() && images.contains(use->second.layer)) {
      const int layer = use->second.layer;
      rewriter.replace(node->value(), add_use(use->second, rewriter[node->operands], images[layer],
                                              mix[layer].precision));
    } else {
      rewriter.clone(*node);
    }
  }
  draft.graph = rewriter.finish();
  return draft;
}

}  // namespace tilestitch::quantization
