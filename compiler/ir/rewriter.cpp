#include "compiler/ir/rewriter.h"

#include <utility>

#include "base/interruption.h"

namespace tilestitch::ir {

Rewriter::Rewriter(const Graph& source) : source_(source), images_(source.value_count()) {
  target_.adopt_symbols(source);
  target_.guards = source.guards;
}

std::vector<Value> Rewriter::operator[](const std::vector<Value>& old) const {
  std::vector<Value> images;
  images.reserve(old.size());
  for (const Value& value : old) images.push_back((*this)[value]);
  return images;
}

void Rewriter::replace(const Node& old, const std::vector<Value>& images) {
  for (int i = 0; i < std::ssize(images); ++i) replace(old.value(i), images[i]);
}

void Rewriter::clone(const Node& node, std::vector<Value> operands) {
  poll_interruption();
  target_.origin = node.origin;
  const Node& copy = target_.add_node(node.op, std::move(operands), node.attributes, node.results);
  for (int i = 0; i < std::ssize(node.results); ++i) replace(node.value(i), copy.value(i));
}

void Rewriter::clone_with_bodies(const Node& node, const std::function<Graph(const Graph&)>& pass) {
  Attributes attributes = node.attributes;
  for (auto& [name, attribute] : attributes) {
    if (auto* body = std::get_if<Body>(&attribute))
      *body = std::make_shared<const Graph>(pass(**body));
  }
  target_.origin = node.origin;
  replace(node,
          target_.add_node(node.op, (*this)[node.operands], std::move(attributes), node.results)
              .values());
}

Graph Rewriter::finish() {
  target_.outputs = (*this)[source_.outputs];
  target_.origin = nullptr;
  return std::move(target_);
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    std::vector<Value> operands = rewriter[node->operands];
    rewriter.target().origin = node->origin;
    const auto image = operands.empty() || node->is_step() ? std::nullopt : rule(*node, operands);
    if (image) {
      rewriter.replace(node->value(), *image);
    } else {
      rewriter.clone(*node, std::move(operands));
    }
  }
  return rewriter.finish();
}

std::vector<Value> inline_body(const Graph& body, Graph& target,
                               const std::vector<Value>& arguments) {
  target.adopt_symbols(body);
  const OriginRef outer = target.origin;
  Rewriter images(body);
  auto argument = arguments.begin();
  for (const auto& node : body.nodes()) {
    if (node->op == Op::input) {
      images.replace(node->value(), *argument++);
      continue;
    }
    target.origin = node->origin ? node->origin : outer;
    const Node& copy =
        target.add_node(node->op, images[node->operands], node->attributes, node->results);
    images.replace(*node, copy.values());
  }
  target.origin = outer;
  return images[body.outputs];
}

Graph with_typical(const Graph& graph, const Bindings& sizes) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes())
    rewriter.clone_with_bodies(*node, [&](const Graph& body) { return with_typical(body, sizes); });
  Graph copy = rewriter.finish();
  for (auto& [name, typical] : copy.symbols) {
    if (sizes.contains(name)) typical = sizes.at(name);
  }
  return copy;
}

Attributes substituted(Attributes attributes, const Sym::Replacements& replacements,
                       const Graph& scope) {
  for (auto& [name, attribute] : attributes) {
    if (auto* size = std::get_if<Sym>(&attribute)) *size = size->substitute(replacements);
    if (auto* sizes = std::get_if<Shape>(&attribute)) *sizes = substitute(*sizes, replacements);
    if (auto* body = std::get_if<Body>(&attribute)) {
      Rewriter rewriter(**body);
      for (const auto& node : (*body)->nodes()) rewriter.clone(*node);
      auto copy = std::make_shared<Graph>(rewriter.finish());
      copy->symbols = scope.symbols;
      copy->measured = scope.measured;
      copy->substitute(replacements);
      *body = std::move(copy);
    }
  }
  return attributes;
}

}  // namespace tilestitch::ir
