#include "frontends/onnx/scope.h"

#include "base/interruption.h"
#include "base/limits.h"
#include "compiler/ir/verify.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {

Operand Operand::sequence(std::vector<Value> items) {
  Operand operand;
  operand.items = std::move(items);
  return operand;
}

Value Operand::plain() const {
  if (tensor.node == nullptr) fail("it needs a tensor, but gets {}", items ? "a sequence" : "none");
  if (narrow != nullptr) narrow->dtype();
  return tensor;
}

Scope::Scope(const Model& model, Builder& builder)
    : model_(model), builder_(builder), opsets_(&model.opsets) {}

Scope::Scope(const Scope& parent, Builder& builder)
    : model_(parent.model_),
      builder_(builder),
      opsets_(parent.opsets_),
      path_(parent.path_),
      nesting_(parent.nesting_ + 1),
      nodes_added_(parent.nodes_added_) {
  limits::kNesting.expect(nesting_);
}

Operands Scope::run(const GraphDef& graph, const Operands& inputs) {
  if (inputs.size() != graph.inputs.size())
    fail("its graph takes {} input(s), but gets {}", graph.inputs.size(), inputs.size());
  for (const StoredTensor& it : graph.initializers) initializers_[it.name] = &it;
  for (std::size_t i = 0; i < inputs.size(); ++i) names_[graph.inputs[i].name] = inputs[i];
  const ir::OriginRef origin = builder_.graph().origin;
  for (const NodeDef& node : graph.nodes) {
    try {
      add(node);
    } catch (const NeedsCall& error) {
      fail<NeedsCall>("{}: {}", node, error.what());
    } catch (const UserError& error) {
      fail("{}: {}", node, error.what());
    } catch (const std::out_of_range&) {
      fail("{}: an input has too few axes, or a list too few entries", node);
    }
  }
  builder_.graph().origin = origin;
  Operands outputs;
  for (const PortDef& it : graph.outputs) outputs.push_back(find(it.name));
  return outputs;
}

Operands Scope::run_within(const GraphDef& body, const Operands& inputs, Builder& builder) {
  Scope inner(*this, builder);
  inner.outer_ = this;
  inner.parameters_ = parameters_;
  return inner.run(body, inputs);
}

const Attribute* Scope::attribute_of(const NodeDef& node, std::string_view name) const {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  if (found->second.reference.empty()) return &found->second;
  const auto parameter = parameters_.find(found->second.reference);
  return parameter == parameters_.end() ? nullptr : parameter->second;
}

std::int64_t Scope::version_of(const NodeDef& node) const {
  for (const Opsets* opsets : {opsets_, &model_.opsets}) {
    if (opsets->contains(node.domain)) return opsets->at(node.domain);
  }
  if (node.domain.empty()) fail("the file does not say which opset it follows");
  return 1;
}

Operand Scope::find(const std::string& name) {
  if (name.empty()) return {};
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  if (const auto found = initializers_.find(name); found != initializers_.end()) {
    const ElementType* type = found->second->type;
    return {builder_.stored(*found->second, name), type->is_narrow() ? type : nullptr};
  }
  if (outer_ == nullptr) fail("nothing defines '{}'", name);
  Operand outer = outer_->find(name);
  if (outer.tensor.node != nullptr) outer.tensor = builder_.adopt(outer.tensor);
  if (outer.items) {
    for (Value& item : *outer.items) item = builder_.adopt(item);
  }
  return outer;
}

void Scope::add(const NodeDef& node) {
  poll_interruption();
  limits::kNodes.expect(std::max<std::int64_t>(++*nodes_added_, builder_.graph().value_count()));
  const std::string& name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  builder_.graph().origin = std::make_shared<const Origin>(Origin{node.type, name, path_, ""});
  Operands inputs;
  for (const std::string& it : node.inputs) inputs.push_back(find(it));

  const auto function = model_.functions.find(node.op());
  Operands results = function != model_.functions.end()
                         ? call_function(node, function->second, std::move(inputs))
                         : Call(node, std::move(inputs), *this).to(*find_operator(node.op()));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) fail("its output {} is not supported", i);
    if (Value& it = results[i].tensor; it.node != nullptr) {
      ir::expect_within_limits(*it.node);
      it = builder_.folded(it);
    }
    names_[node.outputs[i]] = results[i];
  }
}

Operands Scope::call_function(const NodeDef& node, const FunctionDef& function, Operands inputs) {
  Scope inner(*this, builder_);
  inner.opsets_ = &function.opsets;
  inner.path_ += (path_.empty() ? "" : ".") + builder_.graph().origin->name;
  for (const auto& [name, attribute] : function.defaults) inner.parameters_[name] = &attribute;
  for (const auto& [name, attribute] : node.attributes) {
    if (const Attribute* given = attribute_of(node, name)) inner.parameters_[name] = given;
  }
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  return inner.run(function.body, inputs);
}

}  // namespace tilestitch::onnx
