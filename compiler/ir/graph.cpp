#include "compiler/ir/graph.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/type_rules.h"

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
template const Body& Node::get(std::string_view) const;

std::int64_t Node::integer(std::string_view name) const { return get<Sym>(name).evaluate({}); }

Axes Node::integers(std::string_view name) const { return evaluate(get<Shape>(name), {}); }

Op Node::combiner() const {
  const auto& name = get<std::string>("with");
  const auto found = find_op(name);
  if (!found) fail("{}: cannot combine with the unknown operator '{}'", op, name);
  return *found;
}

ProductFormat Node::product_format() const {
  const std::int64_t parts = has("split") ? 2 : 1;
  if (!has_panels()) return {.parts = parts};
  const std::int64_t unless_given = operands[0].dtype() == DType::bf16 ? 2 : 1;
  return {has("terms") ? integer("terms") : unless_given, parts, operands[1].dtype() == DType::u8,
          has("code_bits") ? integer("code_bits") : 0, has("small")};
}

Exchange Node::exchange() const {
  const auto kind = find_collective(get<std::string>("kind"));
  const auto with =
      kind && reduces(*kind) ? find_combiner(get<std::string>("with")) : Combiner::add;
  if (!kind || !with) fail("{}: there is no such kind or combiner", op);
  return {*kind, *with, integer("mesh_axis")};
}

void Node::for_each_size(const std::function<void(const Sym&)>& visit) const {
  for (const Type& type : results) std::ranges::for_each(type.shape, visit);
  for (const auto& [name, attribute] : attributes) {
    if (const auto* size = std::get_if<Sym>(&attribute)) visit(*size);
    if (const auto* sizes = std::get_if<Shape>(&attribute)) std::ranges::for_each(*sizes, visit);
  }
}

Graph& Graph::operator=(Graph&& other) noexcept {
  outputs = std::move(other.outputs);
  symbols = std::move(other.symbols);
  measured = std::move(other.measured);
  guards = std::move(other.guards);
  origin = std::move(other.origin);
  nodes_ = std::move(other.nodes_);
  inputs_ = std::move(other.inputs_);
  updated_inputs_ = std::move(other.updated_inputs_);
  value_count_ = other.value_count_;
  for (const auto& node : nodes_) node->graph = this;
  return *this;
}

const Node& Graph::add_node(Op op, std::vector<Value> operands, Attributes attributes,
                            std::vector<Type> results) {
  auto node = std::make_unique<Node>(Node{op, std::move(operands), std::move(attributes),
                                          std::move(results), origin, this, value_count_});
  node->results = infer_results(*node);
  if (node->family() == Family::view) node->viewed = base_of(node->operands.front());
  value_count_ += static_cast<int>(node->results.size());
  if (op == Op::input) inputs_.push_back(node->value());
  if (op == Op::update) updated_inputs_.insert(position_of(node->operands[0]));
  return *nodes_.emplace_back(std::move(node));
}

Value Graph::add(Op op, std::vector<Value> operands, Attributes attributes, Type declared) {
  return add_node(op, std::move(operands), std::move(attributes), {std::move(declared)}).value();
}

int Graph::position_of(Value input) const {
  const auto found = std::ranges::lower_bound(inputs_, input.id(), {}, &Value::id);
  return static_cast<int>(found - inputs_.begin());
}

void Graph::substitute(const Sym::Replacements& replacements) {
  for (const auto& node : nodes_) {
    for (Type& type : node->results) type.shape = tilestitch::substitute(type.shape, replacements);
    node->attributes = substituted(std::move(node->attributes), replacements, *this);
  }
  for (Guard& guard : guards) guard.difference = guard.difference.substitute(replacements);
  std::erase_if(guards, [](const Guard& guard) { return guard.proven() == true; });
}

void Graph::adopt_symbols(const Graph& other) {
  symbols.insert(other.symbols.begin(), other.symbols.end());
  measured.insert(other.measured.begin(), other.measured.end());
}

bool Graph::depends_on_data(const Sym& size) const {
  bool found = false;
  if (!measured.empty()) {
    size.for_each_atom([&](const Atom& atom) { found |= measured.contains(atom.name); });
  }
  return found;
}

bool contains(const Graph& graph, const std::function<bool(const Node&)>& test) {
  const auto is_such_body = [&](const auto& attribute) {
    const auto* body = std::get_if<Body>(&attribute.second);
    return body != nullptr && contains(**body, test);
  };
  return std::ranges::any_of(graph.nodes(), [&](const auto& node) {
    return test(*node) || std::ranges::any_of(node->attributes, is_such_body);
  });
}

std::vector<Type> types_of(const std::vector<Value>& values) {
  std::vector<Type> types;
  types.reserve(values.size());
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

std::string result_strides_key(int result) { return fmt::format("strides{}", result); }

Value base_of(Value value) {
  return value.node->family() == Family::view ? value.node->viewed : value;
}

std::vector<Value> views_over_base(Value value) {
  std::vector<Value> views;
  for (const Value base = base_of(value); value != base; value = value.node->operands[0])
    views.insert(views.begin(), value);
  return views;
}

Shape batch_of(Value matrices) { return take(matrices.shape(), all_axes(matrices.rank() - 2)); }

}  // namespace tilestitch::ir
