#include "compiler/spmd/propagate.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/spmd/candidates.h"
#include "compiler/spmd/moves.h"

namespace tilestitch::sharding {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

class Propagation {
 public:
  Propagation(const ir::Graph& graph, const Request& request)
      : graph_(graph), request_(request), mesh_(request.mesh), values_(graph.value_count()) {
    for (const auto& node : graph.nodes()) {
      for (const Value& operand : node->operands) ++values_[operand.id()].users;
    }
    for (const Value& output : graph.outputs) ++values_[output.id()].users;
  }

  Strategy run() {
    for (const auto& node : graph_.nodes()) {
      const Choice& choice = strategy_.nodes.emplace_back(choose(*node));
      for (std::size_t i = 0; i < choice.operands.size(); ++i)
        demand(node->operands[i], choice.operands[i]);
      for (const Value& result : node->values())
        values_[result.id()].own = choice.results[result.result];
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) place_output(i);
    follow_demands();
    return std::move(strategy_);
  }

 private:
  struct Facts {
    Sharding own;
    std::vector<Sharding> demanded;
    int users = 0;
  };

  Sharding placed(const Placements& placements, const std::string& name, Value value) const {
    return sharding_of(resolve_placements(placements, name, value.shape(), mesh_), value.type(),
                       mesh_);
  }

  void demand(Value value, const Sharding& sharding) {
    std::vector<Sharding>& all = values_[value.id()].demanded;
    if (std::ranges::count(all, sharding) == 0) all.push_back(sharding);
  }

  Choice choose(const Node& node) {
    if (node.op == Op::input)
      return {{},
              {placed(request_.inputs.at(inputs_++), describe_input(node.value()), node.value())}};
    if (node.op == Op::copy && node.has("placements")) {
      const std::string name =
          node.origin ? fmt::format("the tensor of {}", *node.origin) : "a tensor";
      const Sharding wanted =
          placed(parse_placements(node.get<std::string>("placements")), name, node.value());
      return {{wanted}, {wanted}};
    }
    if (node.op == Op::update) return {std::vector(2, values_[node.operands[0].id()].own), {}};
    std::vector<Sharding> given;
    given.reserve(node.operands.size());
    for (const Value& operand : node.operands) given.push_back(values_[operand.id()].own);
    std::vector<Choice> choices = candidates(node, given, mesh_);
    if (choices.size() == 1) return std::move(choices.front());
    std::vector<std::pair<double, double>> costs;
    costs.reserve(choices.size());
    for (const Choice& choice : choices) costs.push_back(cost_of(node, choice));
    return std::move(choices[std::ranges::min_element(costs) - costs.begin()]);
  }

  double bytes_between(Value value, const Sharding& from, const Sharding& to) const {
    double bytes = 0;
    for (const Move& move : plan_moves(from, to, mesh_)) bytes += bytes_sent(move, value, mesh_);
    return bytes;
  }

  /// A broadcast is converted before it is made.
  double bytes_to_get(Value value, const Sharding& wanted) const {
    const Facts& facts = values_[value.id()];
    if (std::ranges::count(facts.demanded, wanted) > 0) return 0;
    const auto small = value.op() == Op::broadcast && facts.users == 1
                           ? choice_giving(*value.node, wanted, mesh_)
                           : std::nullopt;
    return small ? bytes_to_get(value.node->operands[0], small->operands[0])
                 : bytes_between(value, facts.own, wanted);
  }

  double bytes_to_reduce(Value value, const Sharding& sharding) const {
    return bytes_between(value, sharding, {sharding.dims});
  }

  /// The bytes to move, a later reduction included. The work for each rank breaks a tie.
  std::pair<double, double> cost_of(const Node& node, const Choice& choice) const {
    double bytes = bytes_to_reduce(node.value(), choice.results[0]);
    double work = local_bytes(choice.results[0], node.value(), mesh_);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = node.operands[i];
      const auto& [own, demanded, users] = values_[operand.id()];
      const Sharding& wanted = choice.operands[i];
      bytes += bytes_to_get(operand, wanted);
      // Its other users will likely have it reduced anyway.
      if (users > 1 && !own.partial_axes.empty()) bytes += bytes_to_reduce(operand, wanted);
      work += local_bytes(wanted, operand, mesh_);
    }
    return {bytes, work};
  }

  void place_output(std::size_t position) {
    const Value output = graph_.outputs[position];
    Sharding own = values_[output.id()].own;
    if (!request_.allow_partial) own.partial_axes.clear();
    const auto wanted = request_.outputs.empty() ? std::nullopt : request_.outputs[position];
    const Placements placements = wanted.value_or(nearest_placements(own, mesh_));
    strategy_.outputs.push_back(placed(placements, fmt::format("output {}", position), output));
    strategy_.output_placements.push_back(placements);
  }

  void follow_demands() {
    for (Facts& it : values_) it.demanded.clear();
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i)
      demand(graph_.outputs[i], strategy_.outputs[i]);
    for (auto i = std::ssize(graph_.nodes()) - 1; i >= 0; --i) {
      const Node& node = *graph_.nodes()[i];
      Choice& choice = strategy_.nodes[i];
      if (auto better = as_demanded(node, choice)) choice = *std::move(better);
      for (std::size_t j = 0; j < choice.operands.size(); ++j)
        demand(node.operands[j], choice.operands[j]);
    }
  }

  /// The choice that gives just what all the node's users want, if that moves no more.
  std::optional<Choice> as_demanded(const Node& node, const Choice& choice) const {
    if (node.is_step() || node.operands.empty() || node.has("placements")) return std::nullopt;
    const auto& [own, demanded, users] = values_[node.first_id];
    if (demanded.size() != 1 || demanded[0] == own) return std::nullopt;
    auto direct = choice_giving(node, demanded[0], mesh_);
    if (!direct || node.op == Op::broadcast || passes_on_partial(node, choice)) return direct;
    if (!only_slices(own, demanded[0])) return std::nullopt;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (direct->operands[i] == choice.operands[i]) continue;
      const Facts& operand = values_[node.operands[i].id()];
      const bool shares_a_collective =
          operand.users > 1 && !only_slices(operand.own, choice.operands[i]);
      if (shares_a_collective || !only_slices(choice.operands[i], direct->operands[i]))
        return std::nullopt;
    }
    return direct;
  }

  /// Reducing its operand would cost the same, and can start sooner.
  static bool passes_on_partial(const Node& node, const Choice& choice) {
    const auto is_partial = [](const Sharding& it) { return !it.partial_axes.empty(); };
    const bool keeps_size = node.op == Op::reshape || node.op == Op::permute ||
                            node.family() == ir::Family::elementwise;
    return keeps_size && std::ranges::count_if(choice.operands, is_partial) == 1;
  }

  bool only_slices(const Sharding& from, const Sharding& to) const {
    const auto is_slice = [](const Move& it) { return !it.collective; };
    return from.partial_axes.empty() && to.partial_axes.empty() &&
           std::ranges::all_of(plan_moves(from, to, mesh_), is_slice);
  }

  const ir::Graph& graph_;
  const Request& request_;
  const Sizes& mesh_;
  std::vector<Facts> values_;
  std::size_t inputs_ = 0;
  Strategy strategy_;
};

}  // namespace

Strategy propagate(const ir::Graph& graph, const Request& request) {
  ensure(request.inputs.size() == graph.inputs().size(), "each input needs placements");
  if (!request.outputs.empty() && request.outputs.size() != graph.outputs.size()) {
    fail("the program has {} output(s), but there are placements for {}", graph.outputs.size(),
         request.outputs.size());
  }
  return Propagation(graph, request).run();
}

std::string describe_input(Value input) {
  if (input.node->has("name")) return fmt::format("'{}'", input.node->get<std::string>("name"));
  return fmt::format("input {}", input.graph().position_of(input));
}

}  // namespace tilestitch::sharding
