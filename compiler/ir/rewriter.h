#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Builds a new graph from an old one, node by node. Passes never edit a graph in place.
class Rewriter {
 public:
  explicit Rewriter(const Graph& source);

  Graph& target() { return target_; }

  /// What stands for a value of the old graph in the new one.
  Value operator[](Value old) const { return images_[old.id()]; }
  std::vector<Value> operator[](const std::vector<Value>& old) const;

  void replace(Value old, Value image) { images_[old.id()] = image; }
  void replace(const Node& old, const std::vector<Value>& images);

  void clone(const Node& node) { clone(node, (*this)[node.operands]); }
  void clone(const Node& node, std::vector<Value> operands);
  /// Its bodies go through `pass`.
  void clone_with_bodies(const Node& node, const std::function<Graph(const Graph&)>& pass);

  Graph finish();

 private:
  const Graph& source_;
  Graph target_;
  std::vector<Value> images_;
};

/// Gets a node with its operands in the new graph, and returns its replacement or declines.
using Rule = std::function<std::optional<Value>(const Node&, const std::vector<Value>&)>;

/// Offers `rule` each node that is neither a source nor a step. What it adds has that node's
/// origin.
Graph rewrite(const Graph& graph, const Rule& rule);

/// Adds the nodes of `body` to `target`, with `arguments` for its inputs, and returns its outputs.
/// Those without an origin get the target's current one.
std::vector<Value> inline_body(const Graph& body, Graph& target,
                               const std::vector<Value>& arguments);

/// A copy that has other typical values for these symbols, in its bodies too.
Graph with_typical(const Graph& graph, const Bindings& sizes);

/// The attributes with symbols replaced, in bodies too. `scope` declares the new symbols.
Attributes substituted(Attributes attributes, const Sym::Replacements& replacements,
                       const Graph& scope);

}  // namespace tilestitch::ir
