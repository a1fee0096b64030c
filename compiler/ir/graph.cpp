#include "compiler/ir/graph.h"

#include "base/check.h"
#include "compiler/ir/verify.h"

namespace tilestitch::ir {

std::string to_string(const Type& type) {
  return type.opaque ? "opaque" : fmt::format("{}{}", type.dtype, type.shape);
}

std::vector<Value> Node::values() const {
  std::vector<Value> all(results.size());
  for (int i = 0; i < std::ssize(results); ++i) all[i] = value(i);
  return all;
}

template <class T>
const T& Node::get(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) fail("{}: the attribute '{}' is missing", op, name);
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) fail("{}: the attribute '{}' is of the wrong kind", op, name);
  return *value;
}

template const Sym& Node::get(std::string_view) const;
template const double& Node::get(std::string_view) const;
template const std::string& Node::get(std::string_view) const;
template const Shape& Node::get(std::string_view) const;
template const Tensor& Node::get(std::string_view) const;

std::int64_t Node::integer(std::string_view name) const { return get<Sym>(name).evaluate({}); }

Axes Node::integers(std::string_view name) const { return evaluate(get<Shape>(name), {}); }

Op Node::combiner() const {
  const auto& name = get<std::string>("with");
  const auto found = find_op(name);
  if (!found) fail("{}: cannot combine with the unknown operator '{}'", op, name);
  return *found;
}

Graph& Graph::operator=(Graph&& other) noexcept {
  outputs = std::move(other.outputs);
  symbols = std::move(other.symbols);
  nodes_ = std::move(other.nodes_);
  inputs_ = std::move(other.inputs_);
  value_count_ = other.value_count_;
  for (const auto& node : nodes_) node->graph = this;
  return *this;
}

const Node& Graph::add_node(Op op, std::vector<Value> operands, Attributes attributes,
                            std::vector<Type> results) {
  auto node = std::make_unique<Node>(
      Node{op, std::move(operands), std::move(attributes), std::move(results), this, value_count_});
  node->results = infer_results(*node);
  value_count_ += static_cast<int>(node->results.size());
  if (op == Op::input) inputs_.push_back(node->value());
  return *nodes_.emplace_back(std::move(node));
}

Value Graph::add(Op op, std::vector<Value> operands, Attributes attributes, Type declared) {
  return add_node(op, std::move(operands), std::move(attributes), {std::move(declared)}).value();
}

std::string result_strides_key(int result) { return fmt::format("strides{}", result); }

Value base_of(Value value) {
  while (value.node->family() == Family::view) value = value.node->operands.front();
  return value;
}

}  // namespace tilestitch::ir
