#include <algorithm>
#include <map>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/views.h"
#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

/// One node for each of some products: the products themselves, or one step of their epilogues.
using Siblings = std::vector<const Node*>;

std::vector<Value> operands_at(const Siblings& siblings, std::size_t position) {
  std::vector<Value> operands;
  for (const Node* it : siblings) operands.push_back(under_broadcast(it->operands[position]));
  return operands;
}

bool are_one(const std::vector<Value>& values) {
  return std::ranges::count(values, values.front()) == std::ssize(values);
}

Shape leading_axes(Value value) { return take(value.shape(), all_axes(value.rank() - 1)); }

/// Finds the products that can be one, and how far their epilogues agree.
class Finder {
 public:
  Finder(const Graph& graph, const std::vector<BindingTime>& known)
      : graph_(graph), known_(known), users_(graph.value_count()) {
    for (const auto& node : graph.nodes()) {
      for (const Value& operand : node->operands) users_[operand.id()].push_back(node.get());
    }
  }

  std::vector<Siblings> products() const {
    // The results of all are alive at once, as for every layer's keys of an encoder's output.
    constexpr std::size_t kMostSiblings = 4;
    std::vector<Siblings> found;
    std::map<int, std::size_t> open;  // By the id of the left operand.
    for (const auto& node : graph_.nodes()) {
      if (!has_whole_frozen_panels(*node)) continue;
      const auto [place, is_new] = open.emplace(node->operands[0].id(), found.size());
      if (is_new || found[place->second].size() == kMostSiblings ||
          !have_one_format(*found[place->second].front(), *node)) {
        place->second = found.size();
        found.emplace_back();
      }
      found[place->second].push_back(node.get());
    }
    std::erase_if(found, [](const Siblings& it) { return it.size() < 2; });
    return found;
  }

  /// The products and their common epilogue, or nothing if they are better kept apart.
  std::vector<Siblings> steps_from(const Siblings& products) const {
    constexpr std::int64_t kFewRows = 16;
    std::vector<Siblings> steps{products};
    while (const auto next = step_after(steps.back())) steps.push_back(*next);
    const bool has_few_rows = products[0]->value().size(0).evaluate(graph_.symbols) <= kFewRows;
    const auto needs_no_pass = [&](const Node* it) { return is_only_rearranged(*it); };
    if (!has_few_rows && !std::ranges::all_of(steps.back(), needs_no_pass)) steps.clear();
    return steps;
  }

 private:
  bool has_whole_frozen_panels(const Node& node) const {
    if (node.op != Op::packed_matmul || node.value().rank() != 2) return false;
    const Value panels = node.operands[1];
    return known_[node.first_id] == BindingTime::at_call &&
           known_[panels.id()] == BindingTime::with_weights &&
           node.value().size(1) * node.product_format().elements() ==
               panels.size(0) * panels.size(2);
  }

  static bool have_one_format(const Node& a, const Node& b) {
    const auto format = [](const Node& it) {
      const Value panels = it.operands[1];
      return std::tuple(it.product_format(), panels.dtype(), panels.size(1), panels.size(2));
    };
    return format(a) == format(b);
  }

  std::optional<Siblings> step_after(const Siblings& earlier) const {
    Siblings next;
    for (const Node* it : earlier) {
      const Siblings& users = users_[it->first_id];
      if (users.size() != 1 || users[0]->is_step()) return std::nullopt;
      const Node& user = *next.emplace_back(users[0]);
      const bool keeps_columns = user.family() == Family::elementwise ||
                                 (user.op == Op::reshape && user.value().rank() > 0 &&
                                  user.value().size(-1) == it->value().size(-1));
      if (!keeps_columns || user.op != next[0]->op || !user.attributes.empty() ||
          user.type().dtype != next[0]->type().dtype ||
          leading_axes(user.value()) != leading_axes(next[0]->value()))
        return std::nullopt;
    }
    for (std::size_t position = 0; position < next[0]->operands.size(); ++position) {
      const auto is_earlier = [&](const Node* user, const Node* it) {
        return user->operands[position] == it->value();
      };
      if (!std::ranges::equal(next, earlier, is_earlier) && !can_join(next, position))
        return std::nullopt;
    }
    return next;
  }

  /// Whether the operands are one number for each row, or weights with one for each column.
  bool can_join(const Siblings& step, std::size_t position) const {
    const std::vector<Value> operands = operands_at(step, position);
    if (are_one(operands) && operands[0].size(-1) == 1) return true;
    return std::ranges::equal(operands, step, [&](Value it, const Node* user) {
      return known_[it.id()] != BindingTime::at_call && it.dtype() == operands[0].dtype() &&
             it.size(-1) == user->value().size(-1) && element_count(leading_axes(it)) == 1;
    });
  }

  /// Whether it is only read through views that end an epilogue anyway, as a head's are.
  bool is_only_rearranged(const Node& node) const {
    const Siblings& users = users_[node.first_id];
    return !users.empty() && std::ranges::all_of(users, [&](const Node* it) {
      return it->op == Op::reshape ? is_only_rearranged(*it) : it->op == Op::permute;
    });
  }

  const Graph& graph_;
  const std::vector<BindingTime>& known_;
  std::vector<Siblings> users_;
};

class Merger {
 public:
  explicit Merger(const Graph& graph) : rewriter_(graph), known_(find_binding_times(graph)) {
    // The first sibling needs the weights of the later ones.
    for (const Value& input : graph.inputs()) rewriter_.clone(*input.node);
    for (const auto& node : graph.nodes()) {
      if (node->op != Op::input && !node->is_step() &&
          known_[node->first_id] != BindingTime::at_call)
        rewriter_.clone(*node);
    }
    const Finder finder(graph, known_);
    for (const Siblings& products : finder.products()) {
      join_panels(products);
      for (const Siblings& step : finder.steps_from(products)) {
        for (const Node* it : step) steps_[it] = step;
      }
    }
    for (const auto& node : graph.nodes()) {
      if (node->is_step() || rewriter_[node->value()].node == nullptr) add(*node);
    }
  }

  Graph finish() { return remove_dead_code(merge_common_subexpressions(rewriter_.finish())); }

 private:
  /// Products that stay apart read these too, so that a prompt and a token share one copy.
  void join_panels(const Siblings& products) {
    rewriter_.target().origin = products[0]->origin;
    const Value all = ops::concat(rewriter_[operands_at(products, 1)], 0);
    Sym start = 0;
    for (const Node* it : products) {
      const Sym& count = it->operands[1].size(0);
      panels_[it] = ops::slice(all, 0, start, count);
      start += count;
    }
  }

  void add(const Node& node) {
    if (const auto step = steps_.find(&node); step != steps_.end()) return merge(step->second);
    if (!panels_.contains(&node)) return rewriter_.clone(node);
    rewriter_.clone(node, {rewriter_[node.operands[0]], panels_[&node]});
  }

  void merge(const Siblings& step) {
    const Node& first = *step.front();
    Type type = first.type();
    type.shape.back() = 0;
    for (const Node* it : step) type.shape.back() += it->value().size(-1);
    rewriter_.target().origin = first.origin;
    std::vector<Value> operands;
    if (first.op == Op::packed_matmul) {
      operands = {rewriter_[first.operands[0]], panels_[&first].node->operands[0]};
    } else {
      for (std::size_t i = 0; i < first.operands.size(); ++i)
        operands.push_back(joined_operand(step, i, type.shape));
    }
    const Value merged = rewriter_.target().add(first.op, operands, first.attributes, type);
    Sym start = 0;
    for (const Node* it : step) {
      merged_[it] = merged;
      rewriter_.replace(it->value(), ops::slice(merged, -1, start, it->value().size(-1)));
      start += it->value().size(-1);
    }
  }

  Value joined_operand(const Siblings& step, std::size_t position, const Shape& shape) {
    if (const auto earlier = merged_.find(step[0]->operands[position].node);
        earlier != merged_.end())
      return earlier->second;
    const std::vector<Value> operands = rewriter_[operands_at(step, position)];
    const bool is_by_row = are_one(operands) && operands[0].size(-1) == 1;
    return ops::expand(is_by_row ? operands[0] : ops::concat(operands, -1), shape);
  }

  Rewriter rewriter_;
  std::vector<BindingTime> known_;
  std::map<const Node*, Siblings> steps_;
  std::map<const Node*, Value> panels_;
  std::map<const Node*, Value> merged_;
};

}  // namespace

Graph merge_products(const Graph& graph) { return Merger(graph).finish(); }

}  // namespace tilestitch::ir
