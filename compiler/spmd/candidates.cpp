#include "compiler/spmd/candidates.h"

#include <algorithm>
#include <map>

#include "compiler/spmd/rules.h"

namespace tilestitch::sharding {
namespace {

using ir::Node;
using ir::Op;

/// A split for each label, no two of which share a mesh axis.
class Assignment {
 public:
  Assignment(const Node& node, const Rule& rule) : node_(node), rule_(rule) {}

  /// Keeps the splits of these dims where it still can.
  void follow(const std::vector<int>& labels, const Sharding& sharding, bool may_combine = true) {
    for (std::size_t dim = 0; dim < labels.size(); ++dim) {
      const int label = labels[dim];
      const Split& split = sharding.dims[dim];
      const Axes axes = axes_of(split);
      const bool is_possible =
          label != Rule::kWhole &&
          (split.size() == 1 || std::ranges::count(rule_.indexed, label) == 0) &&
          (!combines(label) || may_combine);
      if (axes.empty() || !is_possible || splits_.contains(label) || uses_any(axes)) continue;
      splits_[label] = split;
      used_.insert(used_.end(), axes.begin(), axes.end());
    }
  }

  bool uses_any(const Axes& axes) const {
    return std::ranges::find_first_of(used_, axes) != used_.end();
  }

  Choice choice() const {
    Choice choice{{}, {sharding_for(rule_.result, node_.value())}};
    Sharding& result = choice.results[0];
    for (const auto& [label, split] : splits_) {
      if (combines(label))
        std::ranges::copy(axes_of(split), std::back_inserter(result.partial_axes));
    }
    std::ranges::sort(result.partial_axes);
    result.combiner = rule_.combiner;
    for (std::size_t i = 0; i < node_.operands.size(); ++i)
      choice.operands.push_back(sharding_for(rule_.operands[i], node_.operands[i]));
    if (rule_.accumulates) choice.operands[0] = result;
    return choice;
  }

 private:
  bool combines(int label) const { return std::ranges::count(rule_.result, label) == 0; }

  Sharding sharding_for(const std::vector<int>& labels, ir::Value value) const {
    Sharding sharding = replicated(value.shape());
    for (std::size_t dim = 0; dim < labels.size(); ++dim) {
      if (splits_.contains(labels[dim])) sharding.dims[dim] = splits_.at(labels[dim]);
    }
    return sharding;
  }

  const Node& node_;
  const Rule& rule_;
  std::map<int, Split> splits_;
  Axes used_;
};

/// The same choice, with the operands left partial, if the node is linear in them.
std::optional<Choice> left_partial(const Node& node, const std::vector<Sharding>& given,
                                   Choice choice) {
  const auto first =
      std::ranges::find_if(given, [](const Sharding& it) { return !it.partial_axes.empty(); });
  if (first == given.end()) return std::nullopt;
  const std::vector<int> linear = linear_operands(node, first->combiner);
  for (const int i : linear) {
    const bool is_alike =
        given[i].partial_axes == first->partial_axes && given[i].combiner == first->combiner;
    if (!is_alike || given[i].dims != choice.operands[i].dims) return std::nullopt;
    choice.operands[i] = given[i];
  }
  if (linear.empty()) return std::nullopt;
  Sharding& result = choice.results[0];
  for (const Split& split : result.dims) {
    const Axes axes = axes_of(split);
    if (std::ranges::find_first_of(axes, first->partial_axes) != axes.end()) return std::nullopt;
  }
  result.combiner = first->combiner;
  result.partial_axes.insert(result.partial_axes.end(), first->partial_axes.begin(),
                             first->partial_axes.end());
  std::ranges::sort(result.partial_axes);
  return choice;
}

std::vector<Choice> by_rule(const Node& node, const std::vector<Sharding>& given) {
  constexpr std::size_t kMostLeaders = 4;
  const Rule rule = rule_for(node);
  std::vector<Choice> choices;
  const auto add = [&](Choice choice) {
    const auto is_same = [&](const Choice& it) { return it.operands == choice.operands; };
    if (std::ranges::none_of(choices, is_same)) choices.push_back(std::move(choice));
  };
  for (std::size_t leader = 0; leader < std::min(given.size(), kMostLeaders); ++leader) {
    for (const bool may_combine : {true, false}) {
      Assignment assignment(node, rule);
      assignment.follow(rule.operands[leader], given[leader], may_combine);
      add(assignment.choice());
      for (std::size_t i = 0; i < given.size(); ++i)
        assignment.follow(rule.operands[i], given[i], may_combine);
      add(assignment.choice());
    }
  }
  return choices;
}

}  // namespace

std::vector<Choice> candidates(const Node& node, const std::vector<Sharding>& given,
                               const Sizes& mesh) {
  Choice whole;
  for (const ir::Value& operand : node.operands)
    whole.operands.push_back(replicated(operand.shape()));
  for (const ir::Type& type : node.results) whole.results.push_back(replicated(type.shape));
  // Every rank must take the same branch, and measure the same size.
  if (node.is_step() || whole.operands == given) return {whole};

  std::vector<Choice> reduced;
  if (node.op == Op::reshape) {
    const auto [operand, result] = reshaped({given[0].dims}, node.type().shape, mesh);
    reduced.push_back({{operand}, {result}});
  } else {
    reduced = by_rule(node, given);
  }
  std::vector<Choice> choices;
  for (const Choice& choice : reduced) {
    if (auto partial = left_partial(node, given, choice)) choices.push_back(*std::move(partial));
  }
  choices.insert(choices.end(), reduced.begin(), reduced.end());
  return choices;
}

std::optional<Choice> choice_giving(const Node& node, const Sharding& result, const Sizes& mesh) {
  if (node.op == Op::reshape) {
    const Reshaping back = reshaped(result, node.operands[0].shape(), mesh);
    return back.operand == result ? std::optional(Choice{{back.result}, {result}}) : std::nullopt;
  }
  const Rule rule = rule_for(node);
  Assignment assignment(node, rule);
  assignment.follow(rule.result, result);
  Choice choice = assignment.choice();
  return choice.results[0] == result ? std::optional(std::move(choice)) : std::nullopt;
}

}  // namespace tilestitch::sharding
