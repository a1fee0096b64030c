#include "compiler/spmd/expand.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/views.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/partition.h"
#include "compiler/passes/passes.h"
#include "compiler/spmd/local_nodes.h"

namespace tilestitch::sharding {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;

/// Starts each conversion as soon as its value is there, and awaits it at its first use. An input
/// is there from the start, but gathering them all would take the memory of the whole model. So
/// each starts when the one before it is used.
class RankWriter {
 public:
  RankWriter(const Graph& global, const Strategy& strategy, Rank rank)
      : global_(global),
        strategy_(strategy),
        rank_(std::move(rank)),
        values_(global.value_count()),
        traffic_(graph_, rank_) {
    graph_.adopt_symbols(global);
    graph_.guards = global.guards;
    for (std::size_t i = 0; i < global.nodes().size(); ++i) {
      const Node& node = *global.nodes()[i];
      const Choice& choice = strategy.nodes[i];
      for (const Value& result : node.values())
        values_[result.id()].own = &choice.results[result.result];
      const std::string user = node.origin ? to_string(*node.origin) : to_string(node.op);
      for (std::size_t j = 0; j < node.operands.size(); ++j)
        foresee(node.operands[j], choice.operands[j], node.origin, user);
    }
    for (std::size_t i = 0; i < global.outputs.size(); ++i) {
      foresee(global.outputs[i], strategy.outputs[i], global.outputs[i].node->origin,
              fmt::format("output {}", i));
    }
  }

  Expansion::Local run() {
    for (const bool inputs : {true, false}) {
      for (std::size_t i = 0; i < global_.nodes().size(); ++i) {
        if ((global_.nodes()[i]->op == Op::input) == inputs)
          add_or_put_off(*global_.nodes()[i], strategy_.nodes[i]);
      }
    }
    for (std::size_t i = 0; i < global_.outputs.size(); ++i) {
      const Value output = fetch(global_.outputs[i], strategy_.outputs[i]);
      graph_.outputs.push_back(output);
    }
    graph_.origin = nullptr;
    for (Value& output : graph_.outputs)
      output = ops::copy(output, contiguous_strides(output.shape()));
    return {std::move(graph_), traffic_.messages()};
  }

 private:
  struct Conversion {
    Value value;
    const Sharding* to;
    ir::OriginRef origin;
    std::string user;
    std::vector<Move> moves;
    std::size_t moves_done = 0;
    Value reached{};  ///< Null until it is begun.
    std::optional<Traffic::Ticket> under_way{};
  };
  struct Local {
    const Sharding* own = nullptr;
    Value value;
    std::vector<std::size_t> conversions;
    /// If its node has been put off: how that runs, and the longest chain of such nodes up to it.
    const Choice* put_off = nullptr;
    int depth = 0;
  };

  Conversion* find(Value value, const Sharding& to) {
    for (const std::size_t it : values_[value.id()].conversions) {
      if (*conversions_[it].to == to) return &conversions_[it];
    }
    return nullptr;
  }

  void foresee(Value value, const Sharding& to, const ir::OriginRef& origin,
               const std::string& user) {
    Local& local = values_[value.id()];
    if (*local.own == to || find(value, to) != nullptr) return;
    std::vector<Move> moves = plan_moves(*local.own, to, rank_.mesh);
    const auto communicates = [](const Move& it) { return it.collective.has_value(); };
    if (base_of(value).op() == Op::input && std::ranges::any_of(moves, communicates))
      of_inputs_.push_back(conversions_.size());
    local.conversions.push_back(conversions_.size());
    conversions_.push_back({value, &to, origin, user, std::move(moves)});
  }

  /// A view or an elementwise node is no reason to wait for a collective: it can join its first
  /// user.
  void add_or_put_off(const Node& node, const Choice& choice) {
    constexpr int kLongestChain = 100;
    int depth = 0;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Local& operand = values_[node.operands[i].id()];
      const Conversion* conversion = find(node.operands[i], choice.operands[i]);
      if (operand.put_off != nullptr) depth = std::max(depth, operand.depth + 1);
      if (conversion != nullptr && conversion->under_way) depth = std::max(depth, 1);
    }
    const bool is_light =
        node.family() == ir::Family::view || node.family() == ir::Family::elementwise;
    if (!is_light || depth == 0 || depth > kLongestChain) return add(node, choice);
    values_[node.first_id].put_off = &choice;
    values_[node.first_id].depth = depth;
  }

  void add(const Node& node, const Choice& choice) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      operands.push_back(fetch(node.operands[i], choice.operands[i]));
    graph_.origin = node.origin;
    const std::vector<Value> results = add_local(graph_, node, choice, std::move(operands), rank_);
    for (const Value& result : node.values()) {
      Local& local = values_[result.id()];
      local.value = results[result.result];
      if (base_of(result).op() == Op::input) continue;
      for (const std::size_t it : local.conversions) advance(conversions_[it]);
    }
  }

  /// Goes on until a collective is under way, or all moves are done.
  void advance(Conversion& it) {
    if (it.reached.node == nullptr) it.reached = values_[it.value.id()].value;
    graph_.origin = it.origin;
    while (it.reached.node != nullptr && !it.under_way && it.moves_done < it.moves.size()) {
      const Move& move = it.moves[it.moves_done];
      if (move.collective && rank_.mesh[move.mesh_axis] > 1) {
        it.under_way = traffic_.start(it.reached, it.value, move, cause_of(it));
      } else {
        it.reached = move_locally(it.reached, move, rank_);
        ++it.moves_done;
      }
    }
  }

  std::string cause_of(const Conversion& it) const {
    const auto text = [&](const Sharding& sharding) {
      return to_string(nearest_placements(sharding, rank_.mesh));
    };
    return fmt::format("{} from {} to {}, for {}", it.value.type(),
                       text(*values_[it.value.id()].own), text(*it.to), it.user);
  }

  Value fetch(Value value, const Sharding& to) {
    if (const Choice* choice = std::exchange(values_[value.id()].put_off, nullptr))
      add(*value.node, *choice);
    Conversion* it = find(value, to);
    if (it == nullptr) return values_[value.id()].value;
    advance(*it);
    const auto own = std::ranges::find(of_inputs_, it - conversions_.data());
    if (of_inputs_.end() - own > 1) advance(conversions_[own[1]]);
    while (it->under_way) {
      it->reached = traffic_.await(*std::exchange(it->under_way, std::nullopt));
      ++it->moves_done;
      advance(*it);
    }
    return ops::reshape(it->reached, rank_.shape_of(to));
  }

  const Graph& global_;
  const Strategy& strategy_;
  Rank rank_;
  Graph graph_;
  std::vector<Local> values_;
  std::vector<Conversion> conversions_;
  std::vector<std::size_t> of_inputs_;  ///< In the order of their first uses.
  Traffic traffic_;
};

/// Views of inputs go first, so that a transposed weight can be fetched ahead of its layer.
Graph prepared(const Graph& graph) {
  if (const auto breaks = ir::breaks_of(graph); !breaks.empty()) {
    fail("a sharded program runs without its host, but {} operator(s) need it:\n  {}",
         breaks.size(), join(breaks, "\n  "));
  }
  const Graph tidy = ir::remove_dead_code(ir::merge_common_subexpressions(
      ir::simplify(ops::decompose(ir::decompose_ruled_attention(ir::inline_calls(graph))))));
  ir::Rewriter rewriter(tidy);
  for (const bool first : {true, false}) {
    for (const auto& node : tidy.nodes()) {
      bool is_ready = !node->is_step() && base_of(node->value()).op() == Op::input;
      node->for_each_size([&](const Sym& size) { is_ready &= !tidy.depends_on_data(size); });
      const auto is_there = [&](Value it) { return rewriter[it].node != nullptr; };
      const bool is_done = !node->is_step() && is_there(node->value());
      if (first ? is_ready && std::ranges::all_of(node->operands, is_there) : !is_done)
        rewriter.clone(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace

Expansion::Expansion(const Graph& graph, Request request)
    : graph_(prepared(graph)),
      request_(std::move(request)),
      strategy_(propagate(graph_, request_)) {}

Expansion::Local Expansion::for_rank(const Sizes& coordinate) const {
  return RankWriter(graph_, strategy_, {request_.mesh, coordinate}).run();
}

}  // namespace tilestitch::sharding
