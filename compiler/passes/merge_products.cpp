#include <algorithm>
#include <map>
#include <set>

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

bool is_one_for_each_row(const std::vector<Value>& operands) {
  return std::ranges::count(operands, operands[0]) == std::ssize(operands) &&
         operands[0].size(-1) == 1;
}

Shape leading_axes(Value value) { return take(value.shape(), all_axes(value.rank() - 1)); }

/// The ids of the panels that would be copied twice, as they have other siblings at other times.
std::set<int> panels_in_several_sets(const std::vector<Siblings>& sets) {
  std::map<int, std::vector<Value>> first_set;
  std::set<int> found;
  for (const Siblings& products : sets) {
    const std::vector<Value> panels = operands_at(products, 1);
    for (const Value& it : panels) {
      if (first_set.emplace(it.id(), panels).first->second != panels) found.insert(it.id());
    }
  }
  return found;
}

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
    const std::set<int> contested = panels_in_several_sets(found);
    const auto is_contested = [&](const Node* it) {
      return contested.contains(it->operands[1].id());
    };
    std::erase_if(found, [&](const Siblings& it) {
      return it.size() < 2 || std::ranges::any_of(it, is_contested);
    });
    return found;
  }

  /// The products, and then the steps of their common epilogue.
  std::vector<Siblings> steps_from(const Siblings& products) const {
    std::vector<Siblings> steps{products};
    while (const auto next = step_after(steps.back())) steps.push_back(*next);
    return steps;
  }

  /// What follows the last common step becomes a kernel of its own, which must be cheap or absent.
  bool merging_pays(const std::vector<Siblings>& steps) const {
    constexpr std::int64_t kFewRows = 16;
    const auto ends_epilogue = [&](const Node* it) { return is_only_rearranged(*it); };
    return steps[0][0]->value().size(0).evaluate(graph_.symbols) <= kFewRows ||
           std::ranges::all_of(steps.back(), ends_epilogue);
  }

 private:
  bool has_whole_frozen_panels(const Node& node) const {
    if (node.op != Op::packed_matmul || node.value().rank() != 2) return false;
    const Value panels = node.operands[1];
    // A smaller weight has no panels for a single row, so a token's graph would join fewer.
    return provably_at_most(kShortestStreamedSide,
                            min(node.operands[0].size(1), node.value().size(1))) &&
           known_[node.first_id] == BindingTime::at_call &&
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
    if (is_one_for_each_row(operands)) return true;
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
    const Finder finder(graph, known_);
    const std::vector<Siblings> sets = finder.products();
    if (!sets.empty()) hoist_weights(graph);
    for (const Siblings& products : sets) {
      const std::vector<Siblings> steps = finder.steps_from(products);
      const bool merges = finder.merging_pays(steps);
      for (const Siblings& step : steps) {
        join_weights(step);
        for (const Node* it : merges ? step : Siblings{}) steps_[it] = step;
      }
    }
    for (const auto& node : graph.nodes()) {
      if (node->is_step() || rewriter_[node->value()].node == nullptr) add(*node);
    }
  }

  Graph finish() { return remove_dead_code(merge_common_subexpressions(rewriter_.finish())); }

 private:
  /// A node, and the position of one of its operands.
  using Use = std::pair<const Node*, std::size_t>;

  /// The first sibling needs the weights of the later ones.
  void hoist_weights(const Graph& graph) {
    for (const Value& input : graph.inputs()) rewriter_.clone(*input.node);
    for (const auto& node : graph.nodes()) {
      if (node->op != Op::input && !node->is_step() &&
          known_[node->first_id] != BindingTime::at_call)
        rewriter_.clone(*node);
    }
  }

  /// Products that stay apart read the joined weights too, so a prompt and a token share one copy.
  void join_weights(const Siblings& step) {
    rewriter_.target().origin = step[0]->origin;
    for (std::size_t position = 0; position < step[0]->operands.size(); ++position) {
      std::vector<Value> parts = operands_at(step, position);
      if (known_[parts[0].id()] == BindingTime::at_call || is_one_for_each_row(parts)) continue;
      parts = rewriter_[parts];
      if (!step[0]->has_panels()) std::ranges::transform(parts, parts.begin(), as_vector);
      const Value all = ops::concat(parts, 0);
      Sym start = 0;
      for (std::size_t i = 0; i < step.size(); start += parts[i++].size(0))
        shares_[{step[i], position}] = ops::slice(all, 0, start, parts[i].size(0));
    }
  }

  /// Graphs differ in the axes that they put before it.
  static Value as_vector(Value weights) {
    const Sym count = weights.size(-1);
    while (weights.op() == Op::reshape) weights = weights.node->operands[0];
    return ops::reshape(weights, {count});
  }

  void add(const Node& node) {
    if (const auto step = steps_.find(&node); step != steps_.end()) return merge(step->second);
    std::vector<Value> operands = rewriter_[node.operands];
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (const auto share = shares_.find({&node, i}); share != shares_.end())
        operands[i] = ops::expand(share->second, operands[i].shape());
    }
    rewriter_.clone(node, std::move(operands));
  }

  void merge(const Siblings& step) {
    const Node& first = *step.front();
    Type type = first.type();
    type.shape.back() = 0;
    for (const Node* it : step) type.shape.back() += it->value().size(-1);
    rewriter_.target().origin = first.origin;
    std::vector<Value> operands;
    for (std::size_t i = 0; i < first.operands.size(); ++i) {
      const Value operand = merged_operand({&first, i});
      const bool is_spread = first.family() == Family::elementwise;
      operands.push_back(is_spread ? ops::expand(operand, type.shape) : operand);
    }
    const Value merged = rewriter_.target().add(first.op, operands, first.attributes, type);
    Sym start = 0;
    for (const Node* it : step) {
      merged_[it] = merged;
      rewriter_.replace(it->value(), ops::slice(merged, -1, start, it->value().size(-1)));
      start += it->value().size(-1);
    }
  }

  Value merged_operand(const Use& use) const {
    if (const auto share = shares_.find(use); share != shares_.end())
      return share->second.node->operands[0];
    const Value own = use.first->operands[use.second];
    if (use.first->has_panels()) return rewriter_[own];
    const auto earlier = merged_.find(own.node);
    return earlier != merged_.end() ? earlier->second : rewriter_[under_broadcast(own)];
  }

  Rewriter rewriter_;
  std::vector<BindingTime> known_;
  std::map<const Node*, Siblings> steps_;
  std::map<Use, Value> shares_;  ///< Slices of joined weights.
  std::map<const Node*, Value> merged_;
};

}  // namespace

Graph merge_products(const Graph& graph) { return Merger(graph).finish(); }

}  // namespace tilestitch::ir
