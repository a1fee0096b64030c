#include "compiler/ops/gradients.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/derivatives.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/steps.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"

namespace tilestitch::ops {
namespace {

using ir::Node;

Value zeros_like(Value x) { return expand(like(x, 0.0), x.shape()); }

/// Runs the body again on `operands`, and differentiates that. The repeated nodes later merge with
/// the first ones.
std::vector<Value> through_body(const Graph& body, std::vector<Value> operands,
                                const std::vector<Value>& cotangents) {
  std::ranges::transform(operands, operands.begin(), alias);
  return gradients(inline_body(body, operands.front().graph(), operands), cotangents, operands);
}

/// The gradients of all operands but the condition.
std::vector<Value> through_cond(const Node& node, const std::vector<Value>& cotangents) {
  std::vector<Value> operands(node.operands.begin() + 1, node.operands.end());
  const auto count = std::ssize(operands);
  operands.insert(operands.end(), cotangents.begin(), cotangents.end());
  const auto backward = [&](std::string_view branch) {
    const auto body = std::make_shared<Graph>();
    body->adopt_symbols(*node.graph);
    for (const Value& operand : operands) {
      input(*body, operand.type(), contiguous_strides(operand.shape()));
    }
    const std::vector<Value> all = body->inputs();
    body->outputs = through_body(*node.get<ir::Body>(branch), {all.begin(), all.begin() + count},
                                 {all.begin() + count, all.end()});
    return body;
  };
  return cond(node.operands[0], backward("then"), backward("else"), operands);
}

class Backward {
 public:
  explicit Backward(const std::vector<Value>& wanted)
      : over_integers_(std::ranges::all_of(wanted, is_integer, &Value::dtype)) {
    const auto& nodes = wanted.front().graph().nodes();
    for (const Value& value : wanted) varies_.insert(value.id());
    auto node = std::ranges::upper_bound(nodes, *varies_.begin(), {}, &Node::first_id) - 1;
    for (; node != nodes.end(); ++node) {
      const auto varies = [&](const Value& operand) { return is_varying(operand); };
      if ((*node)->has("detached") || std::ranges::none_of((*node)->operands, varies)) continue;
      path_.push_back(node->get());
      for (const Value& result : (*node)->values()) varies_.insert(result.id());
    }
  }

  void add(Value value, Value cotangent) {
    if (!is_varying(value)) return;
    const auto [sum, is_first] = sums_.try_emplace(value.id(), cotangent);
    if (!is_first) sum->second = sum->second + cotangent;
  }

  void run() {
    std::for_each(path_.rbegin(), path_.rend(), [&](const Node* node) { pass_through(*node); });
  }

  Value cotangent_of(Value value) const {
    const auto found = sums_.find(value.id());
    return found != sums_.end() ? found->second : zeros_like(value);
  }

 private:
  bool is_varying(Value value) const {
    return varies_.contains(value.id()) && (over_integers_ ? is_integer : is_float)(value.dtype());
  }

  void pass_through(const Node& node) {
    std::vector<Value> cotangents = node.values();
    if (std::ranges::none_of(cotangents, [&](Value it) { return sums_.contains(it.id()); })) return;
    for (Value& value : cotangents) value = cotangent_of(value);
    if (node.op == Op::convolution) return pass_through_convolution(node, cotangents.front());
    if (node.family() == ir::Family::whole || is_ruled(node.op)) {
      // As for a call, the primitives run again, and later merge with the first ones.
      std::vector<Value> operands = node.operands;
      std::ranges::transform(operands, operands.begin(), alias);
      const auto pulled = gradients({decompose(node, operands)}, cotangents, operands);
      for (std::size_t i = 0; i < pulled.size(); ++i) add(node.operands[i], pulled[i]);
      return;
    }
    if (!node.is_step()) {
      std::vector<bool> needed;
      needed.reserve(node.operands.size());
      for (const Value& operand : node.operands) needed.push_back(is_varying(operand));
      const auto pulled = pull_back(node, cotangents.front(), needed);
      for (std::size_t i = 0; i < pulled.size(); ++i) {
        if (needed[i]) add(node.operands[i], pulled[i]);
      }
      return;
    }
    if (node.op != Op::call && node.op != Op::cond) {
      fail("grad: {} has no derivative",
           node.origin ? to_string(*node.origin) : to_string(node.op));
    }
    const auto pulled = node.op == Op::cond
                            ? through_cond(node, cotangents)
                            : through_body(*node.get<ir::Body>("body"), node.operands, cotangents);
    auto operand = node.operands.end() - std::ssize(pulled);
    for (const Value& cotangent : pulled) add(*operand++, cotangent);
  }

  void pass_through_convolution(const Node& node, Value cotangent) {
    const Value x = node.operands[0];
    const Value weight = node.operands[1];
    const Shape window = plane_of(weight);
    const Sliding sliding{node.integers("steps"), Shape(window.size(), 0), Shape(window.size(), 0),
                          node.integers("dilation")};
    const std::int64_t groups = node.integer("groups");
    if (is_varying(x)) add(x, image_gradient(cotangent, weight, x.shape(), sliding, groups));
    if (is_varying(weight)) add(weight, filter_gradient(cotangent, x, window, sliding, groups));
  }

  bool over_integers_;    ///< A linear function of integers has an adjoint too.
  std::set<int> varies_;  ///< The values that depend on a wanted one.
  std::vector<const Node*> path_;
  std::map<int, Value> sums_;
};

}  // namespace

std::vector<Value> gradients(const std::vector<Value>& outputs,
                             const std::vector<Value>& cotangents,
                             const std::vector<Value>& wanted) {
  if (types_of(outputs) != types_of(cotangents)) {
    fail("grad: the outputs are {}, but their cotangents {}", bracketed(types_of(outputs)),
         bracketed(types_of(cotangents)));
  }
  if (wanted.empty()) return {};
  Backward backward(wanted);
  for (std::size_t i = 0; i < outputs.size(); ++i) backward.add(outputs[i], cotangents[i]);
  backward.run();
  std::vector<Value> results = wanted;
  for (Value& value : results) value = backward.cotangent_of(value);
  return results;
}

Value alias(Value x) { return x.graph().add(Op::reshape, {x}, {}, x.type()); }

Value detach(Value x) { return x.graph().add(Op::reshape, {x}, {{"detached", Sym(1)}}, x.type()); }

}  // namespace tilestitch::ops
