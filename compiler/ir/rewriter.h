#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace tilestitch::ir {

/// Builds a new graph from an old one, node by node. Passes never edit a graph in place.
class Rewriter {
 public:
  explicit Rewriter(const Graph& source) : source_(source), images_(source.value_count()) {
    target_.symbols = source.symbols;
  }

  Graph& target() { return target_; }

  /// What stands for a value of the old graph in the new one.
  Value operator[](Value old) const { return images_[old.id()]; }
  std::vector<Value> operator[](const std::vector<Value>& old) const {
    std::vector<Value> images;
    images.reserve(old.size());
    for (const Value& value : old) images.push_back((*this)[value]);
    return images;
  }

  void replace(Value old, Value image) { images_[old.id()] = image; }

  void clone(const Node& node) { clone(node, (*this)[node.operands]); }
  void clone(const Node& node, std::vector<Value> operands) {
    const Node& copy =
        target_.add_node(node.op, std::move(operands), node.attributes, node.results);
    for (int i = 0; i < std::ssize(node.results); ++i) replace(node.value(i), copy.value(i));
  }

  Graph finish() {
    target_.outputs = (*this)[source_.outputs];
    return std::move(target_);
  }

 private:
  const Graph& source_;
  Graph target_;
  std::vector<Value> images_;
};

}  // namespace tilestitch::ir
