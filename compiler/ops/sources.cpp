#include "compiler/ops/sources.h"

#include "compiler/ops/views.h"

namespace tilestitch::ops {

Value input(Graph& graph, Type type, Shape strides, bool weight) {
  ir::Attributes attributes{{"strides", std::move(strides)}};
  if (weight) attributes["weight"] = Sym(1);
  return graph.add(Op::input, {}, std::move(attributes), std::move(type));
}

Value input_for(Graph& body, Value outer) {
  const bool is_laid_out = outer.op() == Op::input || outer.op() == Op::copy;
  return input(body, outer.type(),
               is_laid_out ? outer.node->get<Shape>("strides") : contiguous_strides(outer.shape()));
}

Value constant(Graph& graph, const Tensor& anywhere) {
  const Tensor data = anywhere.to({});
  if (data.numel() != 1) return graph.add(Op::constant, {}, {{"data", data.clone()}});
  const Number only = read_element(data.raw_data(), data.dtype(), 0);
  return expand(literal(graph, only, data.dtype()), to_shape(data.shape()));
}

Value literal(Graph& graph, Number value, DType dtype) {
  value = convert(value, dtype);
  ir::Attribute attribute = as_double(value);
  if (!is_float(dtype)) attribute = Sym(std::get<std::int64_t>(value));
  return graph.add(Op::literal, {}, {{"value", attribute}}, {dtype});
}

Value size_value(Graph& graph, const Sym& size) {
  return graph.add(Op::literal, {}, {{"value", size}}, {DType::i64});
}

std::optional<Number> as_literal(Value x) {
  const ir::Node& base = *base_of(x).node;
  if (base.op != Op::literal) return std::nullopt;
  if (is_float(x.dtype())) return convert(base.get<double>("value"), x.dtype());
  const auto& value = base.get<Sym>("value");
  if (!value.is_constant()) return std::nullopt;
  return convert(value.constant(), x.dtype());
}

Value iota(Graph& graph, const Shape& shape, std::int64_t axis) {
  Shape line(shape.size(), 1);
  line.at(axis) = shape[axis];
  return expand(reshape(graph.add(Op::iota, {}, {}, {DType::i64, {shape[axis]}}), line), shape);
}

Value copy(Value x, Shape strides) {
  return x.graph().add(Op::copy, {x}, {{"strides", std::move(strides)}});
}

Value constrain(Value x, const std::string& placements) {
  return x.graph().add(Op::copy, {x},
                       {{"strides", contiguous_strides(x.shape())}, {"placements", placements}});
}

std::vector<Value> external(Graph& graph, std::int64_t callee, std::string name, std::string reason,
                            std::vector<Value> operands, std::vector<Type> results,
                            const std::vector<Shape>& strides, const Shape& binds) {
  ir::Attributes attributes{
      {"callee", Sym(callee)}, {"name", std::move(name)}, {"reason", std::move(reason)}};
  for (int i = 0; i < std::ssize(strides); ++i) attributes[ir::result_strides_key(i)] = strides[i];
  if (!binds.empty()) attributes["binds"] = binds;
  return graph
      .add_node(Op::external, std::move(operands), std::move(attributes), std::move(results))
      .values();
}

void mark_communication(Graph& graph, bool awaits) {
  ir::Attributes& attributes = graph.nodes().back()->attributes;
  attributes["communicates"] = Sym(1);
  if (awaits) attributes["awaits"] = Sym(1);
}

}  // namespace tilestitch::ops
