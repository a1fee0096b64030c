#include "frontends/onnx/support.h"

#include <algorithm>
#include <span>

#include "base/check.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

class Survey {
 public:
  explicit Survey(const Model& model) : model_(model) {
    visit(model.opsets);
    for (const PortDef& it : model.graph.inputs) visit(it, "input");
    for (const PortDef& it : model.graph.outputs) visit(it, "output");
    visit(model.graph);
    // Functions may call each other to any depth. One that nothing calls may have anything.
    while (!unvisited_.empty()) {
      const FunctionDef& next = *unvisited_.back();
      unvisited_.pop_back();
      visit(next.opsets);
      visit(next.body);
    }
  }

  /// What is missing, and where it is needed.
  std::map<std::string, std::vector<std::string>> gaps;

 private:
  void visit(const Opsets& opsets) {
    if (const auto own = opsets.find(""); own != opsets.end() && own->second > kNewestOpset)
      gaps[fmt::format("opset {}", own->second)] = {fmt::format("the newest is {}", kNewestOpset)};
  }

  void visit(const PortDef& port, std::string_view role) {
    const std::string where = fmt::format("the {} '{}'", role, port.name);
    if (port.type == nullptr) {
      if (role == "input") gaps["inputs that are no tensors"].push_back(where);
    } else if (!port.type->held_as || port.type->is_narrow()) {
      gaps[fmt::format("the type {}", port.type->name)].push_back(where);
    }
  }

  void visit(const StoredTensor& tensor, const std::string& where) {
    if (!tensor.type->held_as) gaps[fmt::format("the type {}", tensor.type->name)].push_back(where);
  }

  void visit(const GraphDef& graph) {
    for (const StoredTensor& it : graph.initializers)
      visit(it, fmt::format("the tensor '{}'", it.name));
    for (const NodeDef& node : graph.nodes) visit(node);
  }

  void visit(const NodeDef& node) {
    const Operator* known = nullptr;
    if (const auto function = model_.functions.find(node.op());
        function != model_.functions.end()) {
      if (called_.insert(&function->second).second) unvisited_.push_back(&function->second);
    } else if (known = find_operator(node.op()); known == nullptr) {
      gaps["the operator " + node.op()].push_back(to_string(node));
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) visit(*attribute.graph);
      if (attribute.tensor) visit(*attribute.tensor, to_string(node));
      if (known != nullptr && std::ranges::count(split(known->attributes, ' '), name) == 0)
        gaps[fmt::format("the attribute '{}' of {}", name, node.op())].push_back(to_string(node));
    }
  }

  const Model& model_;
  std::set<const FunctionDef*> called_;
  std::vector<const FunctionDef*> unvisited_;
};

}  // namespace

void expect_supported(const Model& model) {
  const Survey survey(model);
  if (survey.gaps.empty()) return;
  const auto line = [](const auto& gap) {
    constexpr std::size_t kMostNamed = 3;
    const std::span places(gap.second);
    const std::size_t named = std::min(places.size(), kMostNamed);
    return fmt::format(
        "\n  {}: {}{}", gap.first, join(places.first(named)),
        named < places.size() ? fmt::format(" and {} more", places.size() - named) : "");
  };
  fail("it needs what is not supported:{}", join(survey.gaps, "", line));
}

}  // namespace tilestitch::onnx
