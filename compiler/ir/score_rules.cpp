#include "compiler/ir/score_rules.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>

#include "base/check.h"

namespace tilestitch::ir {
namespace {

bool is_pointwise(const Node& node) {
  return node.family() == Family::view || node.family() == Family::elementwise ||
         node.op == Op::literal || node.op == Op::iota || node.op == Op::gather ||
         node.op == Op::concat;
}

[[noreturn]] void refuse_in_rule(const Node& node) {
  fail("attention's rule takes each score by itself, so it cannot {} them", node.op);
}

}  // namespace

void expect_inlinable(const Graph& rule, bool has_gain) {
  constexpr std::size_t kMostNodes = 1000;  // It bounds the inliner's recursion, and Clang's time.
  if (rule.nodes().size() > kMostNodes)
    fail("attention's rule has more than {} operators", kMostNodes);
  std::set<int> scored{rule.inputs().front().id()};
  for (const auto& node : rule.nodes()) {
    if (node->op != Op::input && !is_pointwise(*node))
      fail("attention's rule cannot have {} in it", node->op);
    if (std::ranges::none_of(node->operands, [&](Value it) { return scored.contains(it.id()); }))
      continue;
    if (node->family() != Family::elementwise) refuse_in_rule(*node);
    scored.insert(node->first_id);
  }
  if (scored.contains(rule.outputs[1].id()))
    fail("the keys that attention's rule hides must not depend on the scores");
  if (has_gain && scored.contains(rule.outputs.back().id()))
    fail("the gains of attention's weights must not depend on the scores");
}

Body cut_out_rule(Value scores, const std::vector<Value>& results, std::vector<Value>& operands) {
  const auto& nodes = scores.graph().nodes();
  const std::span later(std::ranges::upper_bound(nodes, scores.id(), {}, &Node::first_id),
                        nodes.end());
  std::set<int> needed;
  for (const Value& result : results) needed.insert(result.id());
  for (const auto& node : later | std::views::reverse) {
    if (!needed.contains(node->first_id) || !is_pointwise(*node)) continue;
    for (const Value& operand : node->operands) needed.insert(operand.id());
  }

  const auto rule = std::make_shared<Graph>();
  rule->adopt_symbols(scores.graph());
  std::map<int, Value> images;
  const auto image_of = [&](Value outer) {
    const auto [image, is_new] = images.try_emplace(outer.id());
    if (!is_new) return image->second;
    if (outer != scores) operands.push_back(outer);
    return image->second = rule->add(
               Op::input, {}, {{"strides", contiguous_strides(outer.shape())}}, outer.type());
  };
  image_of(scores);
  std::set<int> scored{scores.id()};
  for (const auto& node : later) {
    if (std::ranges::any_of(node->operands, [&](Value it) { return scored.contains(it.id()); })) {
      if (needed.contains(node->first_id) && !is_pointwise(*node)) refuse_in_rule(*node);
      scored.insert(node->first_id);
    }
    if (!needed.contains(node->first_id) || !is_pointwise(*node)) continue;
    std::vector<Value> inner = node->operands;
    for (Value& operand : inner) operand = image_of(operand);
    images[node->first_id] = rule->add(node->op, inner, node->attributes, node->type());
  }
  for (const Value& result : results) rule->outputs.push_back(image_of(result));
  return rule;
}

}  // namespace tilestitch::ir
