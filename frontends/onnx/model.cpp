#include "frontends/onnx/model.h"

#include <functional>
#include <set>
#include <unordered_map>

#include "base/check.h"

namespace tilestitch::onnx {
namespace {

/// With the names that its bodies read.
void for_each_input(const NodeDef& node, const std::function<void(const std::string&)>& visit) {
  for (const std::string& name : node.inputs) visit(name);
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    std::set<std::string_view> own;
    for (const PortDef& it : attribute.graph->inputs) own.insert(it.name);
    for (const StoredTensor& it : attribute.graph->initializers) own.insert(it.name);
    const auto visit_outer = [&](const std::string& name) {
      if (!own.contains(name)) visit(name);
    };
    for (const NodeDef& inner : attribute.graph->nodes) {
      for_each_input(inner, visit_outer);
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const PortDef& it : attribute.graph->outputs) visit_outer(it.name);
  }
}

}  // namespace

std::string NodeDef::op() const {
  return (domain.empty() ? "" : domain + ".") + type + (overload.empty() ? "" : ":" + overload);
}

std::string to_string(const NodeDef& node) {
  if (!node.name.empty() || node.outputs.empty())
    return fmt::format("node '{}' ({})", node.name, node.op());
  return fmt::format("the node of '{}' ({})", node.outputs.front(), node.op());
}

void sort_nodes(GraphDef& graph) {
  std::vector<NodeDef>& nodes = graph.nodes;
  std::unordered_map<std::string, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty() && !makers.emplace(name, i).second) fail("'{}' is defined twice", name);
    }
  }
  std::vector<int> awaited(nodes.size());
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::set<std::size_t> ready;  // The first goes next, so nodes that are in order stay so.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for_each_input(nodes[i], [&](const std::string& name) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) return;
      readers[maker->second].push_back(i);
      ++awaited[i];
    });
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<NodeDef> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.extract(ready.begin()).value();
    sorted.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) fail("the graph has a cycle, which {} waits for", nodes[i]);
  }
  nodes = std::move(sorted);
}

}  // namespace tilestitch::onnx
