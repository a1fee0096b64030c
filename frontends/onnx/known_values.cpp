#include "frontends/onnx/known_values.h"

#include <algorithm>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/view_index.h"
#include "tilestitch/error.h"

namespace tilestitch::onnx {
namespace {

bool is_number(const Element& element) { return std::holds_alternative<Number>(element); }

bool follows_from_operands(const ir::Node& node) {
  return !node.is_step() && node.family() != ir::Family::whole &&
         std::ranges::all_of(node.operands, [](Value it) { return KnownValues::is_small(it); });
}

Elements elements_of(const Tensor& data) {
  Elements elements(data.numel());
  for (std::int64_t i = 0; i < data.numel(); ++i)
    elements[i] = read_element(data.raw_data(), data.dtype(), i);
  return elements;
}

Tensor tensor_of(const Elements& numbers, const ir::Type& type) {
  Tensor data = Tensor::empty(evaluate(type.shape, {}), type.dtype);
  for (std::int64_t i = 0; i < data.numel(); ++i)
    write_element(data.raw_data(), type.dtype, i, std::get<Number>(numbers[i]));
  return data;
}

}  // namespace

std::optional<Sym> as_size(const Element& element) {
  if (const auto* size = std::get_if<Fraction>(&element); size != nullptr && size->denominator == 1)
    return size->numerator;
  const auto* integer = std::get_if<std::int64_t>(std::get_if<Number>(&element));
  return integer != nullptr ? std::optional<Sym>(*integer) : std::nullopt;
}

bool KnownValues::is_small(Value value, std::int64_t most) {
  const auto fits = [&](const Sym& it) { return it.is_constant() && it.constant() <= most; };
  return std::ranges::all_of(value.shape(), fits) && fits(element_count(value.shape()));
}

const Elements& KnownValues::of(Value value) {
  // A chain of operators may be too long for recursion.
  for (std::vector<Value> open{value}; !open.empty();) {
    const Value next = open.back();
    const std::size_t before = open.size();
    if (!known_.contains(next.id()) && follows_from_operands(*next.node)) {
      std::ranges::copy_if(next.node->operands, std::back_inserter(open),
                           [&](Value it) { return !known_.contains(it.id()); });
    }
    if (open.size() > before) continue;
    if (!known_.contains(next.id())) known_[next.id()] = compute(next);
    open.pop_back();
  }
  return known_[value.id()];
}

void KnownValues::add(const Place& place, const Sym& size) {
  known_.at(place.value.id()).at(place.position) = Fraction{size};
}

Elements KnownValues::compute(Value value) const {
  const ir::Node& node = *value.node;
  if (inputs_.contains(value.id())) return elements_of(inputs_.at(value.id()));
  Elements elements(element_count(value.shape()).constant());
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = Place{value, i};
  if (node.op == ir::Op::input || !follows_from_operands(node)) return elements;
  if (node.op == ir::Op::literal && !ops::as_literal(value))
    return {Fraction{node.get<Sym>("value")}};
  try {
    std::vector<Tensor> tensors;
    for (const Value& it : node.operands) {
      const Elements& known = known_.at(it.id());
      if (std::ranges::all_of(known, is_number)) tensors.push_back(tensor_of(known, it.type()));
    }
    bool is_constant = tensors.size() == node.operands.size();
    node.for_each_size([&](const Sym& it) { is_constant &= it.is_constant(); });
    if (is_constant) return elements_of(ir::interpret_node(node, tensors, {}));
    for (std::int64_t i = 0; i < std::ssize(elements); ++i)
      elements[i] = element_of(node, unflatten_index(i, value.shape())).value_or(elements[i]);
  } catch (const UserError&) {
    return elements;  // A bad index, an overflow or a division by zero waits for run time.
  }
  return elements;
}

std::optional<Element> KnownValues::element_of(const ir::Node& node, const Shape& index) const {
  const std::vector<Value>& operands = node.operands;
  const DType dtype = node.type().dtype;
  if (node.family() == ir::Family::view) return at(operands[0], ir::operand_index(node, index));
  if (node.family() == ir::Family::elementwise) {
    Elements terms;
    for (const Value& it : operands) terms.push_back(at(it, index));
    return apply_to_sizes(node.op, terms, dtype);
  }
  if (node.op == ir::Op::gather) return gathered(node, index);
  if (node.op == ir::Op::reduce && element_count(node.type().shape) == 1) return total_of(node);
  if (node.op != ir::Op::concat) return std::nullopt;
  const std::int64_t axis = node.integer("axis");
  Shape source = index;
  for (const Value& part : operands) {
    if (source[axis].constant() < part.size(axis).constant()) return at(part, source);
    source[axis] += -part.size(axis);
  }
  return std::nullopt;
}

std::optional<Element> KnownValues::gathered(const ir::Node& gather, const Shape& index) const {
  const Value x = gather.operands[0];
  Shape source;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    Sym position = as_size(at(gather.operands[axis + 1], index)).value_or(x.size(axis));
    if (gather.has("wrap") && provably_at_most(position, -1)) position += x.size(axis);
    if (!position.is_constant() || !provably_within(position, x.size(axis))) return std::nullopt;
    source.push_back(position);
  }
  return at(x, source);
}

std::optional<Element> KnownValues::total_of(const ir::Node& reduce) const {
  const Elements& terms = known_.at(reduce.operands[0].id());
  const DType dtype = reduce.type().dtype;
  if (terms.empty()) return ir::identity_of(reduce.combiner(), dtype);
  std::optional<Element> total = terms.front();
  for (std::size_t i = 1; total && i < terms.size(); ++i)
    total = apply_to_sizes(reduce.combiner(), {*total, terms[i]}, dtype);
  return total;
}

const Element& KnownValues::at(Value value, const Shape& index) const {
  return known_.at(value.id()).at(flatten_index(index, value.shape()).evaluate({}));
}

}  // namespace tilestitch::onnx
