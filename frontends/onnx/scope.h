#pragma once

#include <unordered_map>

#include "frontends/onnx/builder.h"

namespace tilestitch::onnx {

/// What a name in an ONNX graph stands for. One that is left out has neither a tensor nor items.
struct Operand {
  Operand() = default;
  Operand(Value tensor, const ElementType* narrow = nullptr) : tensor(tensor), narrow(narrow) {}
  static Operand sequence(std::vector<Value> items);

  bool is_there() const { return tensor.node != nullptr || items; }
  /// Throws UserError unless it is a tensor of one of our dtypes.
  Value plain() const;

  Value tensor{};
  const ElementType* narrow = nullptr;  ///< The tensor's own type, if its dtype is wider.
  std::optional<std::vector<Value>> items;
};
using Operands = std::vector<Operand>;

/// The names of one graph or function of the model, as its nodes are added to a builder.
class Scope {
 public:
  /// For the model's own graph.
  Scope(const Model& model, Builder& builder);

  Builder& builder() const { return builder_; }

  Operands run(const GraphDef& graph, const Operands& inputs);
  /// For a body, which sees the names here. Its nodes go to `builder`.
  Operands run_within(const GraphDef& body, const Operands& inputs, Builder& builder);

  /// Null if the node has none. It follows references to the attributes of a function's caller.
  const Attribute* attribute_of(const NodeDef& node, std::string_view name) const;
  std::int64_t version_of(const NodeDef& node) const;

 private:
  Scope(const Scope& parent, Builder& builder);

  Operand find(const std::string& name);
  void add(const NodeDef& node);
  Operands call_function(const NodeDef& node, const FunctionDef& function, Operands inputs);

  const Model& model_;
  Builder& builder_;
  const Opsets* opsets_;
  Scope* outer_ = nullptr;
  std::map<std::string_view, const Attribute*> parameters_;  ///< The attributes of the function.
  std::string path_;                                         ///< The calls that led here.
  int nesting_ = 0;
  /// Of all scopes together, since functions and loops multiply nodes.
  std::shared_ptr<std::int64_t> nodes_added_ = std::make_shared<std::int64_t>();
  std::unordered_map<std::string_view, Operand> names_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
};

}  // namespace tilestitch::onnx
