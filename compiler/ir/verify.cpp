#include "compiler/ir/verify.h"

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "compiler/ir/type_rules.h"

namespace tilestitch::ir {
namespace {

using Names = std::set<std::string, std::less<>>;

void expect_only(const Names& known, const Sym& size) {
  size.for_each_atom([&](const Atom& atom) {
    if (atom.is_variable() && !known.contains(atom.name)) {
      fail("the size '{}' has no value where it is used", atom.name);
    }
  });
}

void verify_alone(const Node& node) {
  if (infer_results(node) != node.results) fail("{}: its results have other types", node.op);
  // Kernels trust its table of sequences, which is safe only if a pass has made that.
  if (node.op == Op::attention && node.operands.size() > 4)
    fail("attention over packed sequences is for the compiler's own use");
  for (const Value& operand : node.operands) {
    if (operand.id() >= node.first_id) fail("{}: an operand is not defined yet", node.op);
  }
}

/// `known` has the symbols that have values when the graph starts.
void verify(const Graph& graph, Names known, int nesting) {
  limits::kNesting.expect(nesting);
  limits::kNodes.expect(std::ssize(graph.nodes()));
  const auto expect_known = [&](const Sym& size) { expect_only(known, size); };
  for (const Guard& guard : graph.guards) expect_known(guard.difference);
  std::set<int> updated;
  for (const auto& node : graph.nodes()) {
    verify_alone(*node);
    if (node->op == Op::update && !updated.insert(node->operands[0].id()).second) {
      fail("an input is updated twice");
    }
    for (const auto& [name, attribute] : node->attributes) {
      if (const auto* body = std::get_if<Body>(&attribute)) verify(**body, known, nesting + 1);
    }
    for (const Sym& symbol : node->binds()) {
      if (!known.insert(symbol.name()).second) fail("the size '{}' is measured twice", symbol);
    }
    node->for_each_size(expect_known);
    expect_within_limits(*node);
  }
  for (const Value& output : graph.outputs) {
    if (output.node == nullptr || output.node->graph != &graph) {
      fail("an output belongs to another graph");
    }
  }
}

}  // namespace

// An empty axis counts as 1, since it still has a stride.
void expect_within_limits(const Node& node) {
  const auto typical = [&](const Sym& size) {
    return std::fabs(static_cast<double>(size.evaluate(node.graph->symbols)));
  };
  for (const Type& type : node.results) {
    limits::kRank.expect(std::ssize(type.shape));
    double elements = 1;
    for (const Sym& size : type.shape) elements *= std::max(typical(size), 1.0);
    if (elements > static_cast<double>(limits::kElements.most))
      fail("{} of {}: {}", node.op, type, limits::kElements.refusal());
  }
}

void verify(const Graph& graph) {
  Names given;
  for (const auto& [name, typical] : graph.symbols) {
    if (!graph.measured.contains(name)) given.insert(name);
  }
  verify(graph, std::move(given), 0);
}

}  // namespace tilestitch::ir
