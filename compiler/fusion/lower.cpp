#include "compiler/fusion/lower.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>

#include "base/interruption.h"
#include "base/text.h"
#include "compiler/fusion/horizontal.h"
#include "compiler/fusion/in_place.h"
#include "compiler/fusion/normalize.h"
#include "compiler/ir/view_index.h"
#include "compiler/passes/bodies.h"

namespace tilestitch::fusion {
namespace {

using ir::Op;
using ir::Value;
using ActionKind = Plan::Action::Kind;
using Storage = Plan::Buffer::Storage;

Storage storage_of(Op op) {
  switch (op) {
    case Op::input: return Storage::input;
    case Op::constant: return Storage::constant;
    case Op::copy: return Storage::host;
    default: return is_given(op) ? Storage::result : Storage::arena;
  }
}

/// A branch may return its operands, and an extern operator may keep them.
bool only_reads(const ir::Node& step, std::size_t operand) {
  const auto has_extern = [&](std::string_view body) {
    return contains(*step.get<ir::Body>(body),
                    [](const ir::Node& it) { return it.op == Op::external; });
  };
  switch (step.op) {
    case Op::check:
    case Op::measure: return true;
    case Op::cond: return operand == 0;
    case Op::while_loop:
      return operand >= step.results.size() && !has_extern("test") && !has_extern("body");
    default: return false;
  }
}

class Planner {
 public:
  Planner(const ir::Graph& graph, const Target& target)
      : graph_(graph), roots_(graph, backend_of(target).passes) {}

  Lowered run() {
    Plan& plan = lowered_.plan;
    plan.inputs = buffers_of(graph_.inputs());
    for (const Value& input : graph_.inputs()) {
      lowered_.input_bytes += typical_elements(input) * bytes_of(input.dtype());
    }
    const Grouping grouping = find_groups(graph_, roots_);
    const std::vector<Group>& groups = grouping.groups;
    for (const Group& group : groups) {
      poll_interruption();
      bound_.emplace_back();
      if (group.step == nullptr) bound_.back() = build_kernels(group, roots_, grouping.escapes);
    }
    plan_updates(groups);
    skip_copies(groups);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (BoundKernel& bound : bound_[i]) add_launch(std::move(bound), groups[i]);
      if (groups[i].step != nullptr && groups[i].step->op != Op::update) {
        plan.steps.emplace_back(action_of(*groups[i].step));
        ++steps_passed_;
      }
    }
    plan.outputs = buffers_of(graph_.outputs);
    lend_from_arena();
    plan.kernels = static_cast<int>(lowered_.kernels.size());
    return std::move(lowered_);
  }

 private:
  /// A new value is computed straight into its input if nothing needs the old one afterwards.
  void plan_updates(const std::vector<Group>& groups) {
    // A step's result, or an output, may be the input under another name.
    constexpr int kForever = std::numeric_limits<int>::max();
    std::vector<int> first_use(graph_.value_count(), kForever);
    std::vector<int> last_use(graph_.value_count());
    const auto use = [&](const std::vector<Value>& roots, int turn) {
      for (const Value& root : roots) {
        if (root.node == nullptr) continue;
        first_use[root.id()] = std::min(first_use[root.id()], turn);
        last_use[root.id()] = std::max(last_use[root.id()], turn);
      }
    };
    use(graph_.outputs, kForever);
    for (int turn = 0; turn < std::ssize(groups); ++turn) {
      const ir::Node* step = groups[turn].step;
      if (step == nullptr || step->op != Op::update) {
        if (step != nullptr) use(step->operands, kForever);
        for (const BoundKernel& bound : bound_[turn]) use(bound.buffers, turn);
        continue;
      }
      const Value input = step->operands[0];
      const Value value = step->operands[1];
      const int made = first_use[value.id()];
      const int position = buffer_ids_.at(input.id());  // The inputs are the first buffers.
      if (last_use[input.id()] <= made && bound_[made].size() == 1 &&
          write_in_place(bound_[made][0], input, value)) {
        buffer_ids_[value.id()] = position;
      }
      lowered_.plan.updates.push_back({position, buffers_of({value}).front()});
    }
  }

  /// A kernel that nothing can join, such as a scatter, writes where the copy of its result would.
  void skip_copies(const std::vector<Group>& groups) {
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (groups[i].members.size() != 1) continue;
      const Value copy = groups[i].members[0].value;
      const std::optional<Value> source = roots_.only_moved_by(copy);
      if (!source || buffer_ids_.contains(source->id()) || buffer_ids_.contains(copy.id()))
        continue;
      const int buffer = buffers_of({copy}).front();
      buffer_ids_[source->id()] = buffer;
      bound_[i].clear();
    }
  }

  /// A copy needs no memory of its own unless it is an output, or a step may keep it.
  void lend_from_arena() {
    std::set<int> kept;
    for (const Value& it : graph_.outputs) kept.insert(it.id());
    for (const auto& node : graph_.nodes()) {
      for (std::size_t i = 0; node->is_step() && i < node->operands.size(); ++i) {
        if (!only_reads(*node, i)) kept.insert(node->operands[i].id());
      }
    }
    for (const auto& node : graph_.nodes()) {
      if (node->op != Op::copy || kept.contains(node->first_id)) continue;
      if (const auto found = buffer_ids_.find(node->first_id); found != buffer_ids_.end())
        lowered_.plan.buffers[found->second].storage = Storage::arena;
    }
  }

  Plan::Action action_of(const ir::Node& node) {
    Plan::Action action{ActionKind::external, "", buffers_of(node.operands),
                        buffers_of(node.values())};
    action.binds = node.binds();
    const auto with_bodies = [&](ActionKind kind, const ir::Body& first, const ir::Body& second) {
      action.kind = kind;
      for (const ir::Body& body : {first, second}) {
        action.bodies.push_back(static_cast<int>(lowered_.bodies.size()));
        lowered_.bodies.push_back(body);
      }
    };
    switch (node.op) {
      case Op::cond:
        with_bodies(ActionKind::cond, node.get<ir::Body>("then"), node.get<ir::Body>("else"));
        break;
      case Op::while_loop:
        with_bodies(ActionKind::loop, node.get<ir::Body>("test"),
                    std::make_shared<const ir::Graph>(ir::iteration_of(node)));
        break;
      case Op::wait: action.kind = ActionKind::await; break;
      case Op::collective:
        action.kind = ActionKind::start;
        action.exchange = node.exchange();
        action.text = fmt::format("the {} along mesh axis {}", action.exchange.kind,
                                  action.exchange.mesh_axis);
        if (node.origin) action.suspects = {*node.origin};
        break;
      case Op::measure: action.kind = ActionKind::measure; break;
      case Op::check:
        action.kind = ActionKind::check;
        action.text = node.get<std::string>("message");
        if (node.origin) action.suspects = {*node.origin};
        break;
      default: action.text = node.get<std::string>("name"); action.callee = node.integer("callee");
    }
    return action;
  }

  Plan::Subgraph& open_subgraph() {
    std::vector<int>& positions = lowered_.subgraph_positions;
    if (positions.empty() || positions.back() != steps_passed_) {
      positions.push_back(steps_passed_);
      lowered_.plan.steps.emplace_back(Plan::Subgraph{});
    }
    return std::get<Plan::Subgraph>(lowered_.plan.steps.back());
  }

  void add_launch(BoundKernel bound, const Group& group) {
    poll_interruption();
    normalize(bound, graph_.symbols);
    if (bound.kernel.stages.empty() || element_count(extents_of(bound.kernel.outer)) == 0) return;
    const auto [entry, is_new] =
        kernel_ids_.try_emplace(to_string(bound.kernel), lowered_.kernels.size());
    if (is_new) {
      PlannedKernel planned{std::move(bound.kernel), 0, evaluate(bound.sizes, graph_.symbols)};
      for (const Value& root : bound.buffers)
        planned.is_plan_input.push_back(root.op() == Op::input);
      for (const Member& member : group.members) {
        const ir::Node& node = *member.value.node;
        const ir::OriginRef& origin = (node.op == Op::copy ? *node.operands[0].node : node).origin;
        if (origin && std::ranges::count(planned.origins, *origin) == 0) {
          planned.origins.push_back(*origin);
        }
      }
      lowered_.kernels.push_back(std::move(planned));
    }
    PlannedKernel& planned = lowered_.kernels[entry->second];
    ++planned.launches;
    Plan::Launch launch{entry->second, buffers_of(bound.buffers), bound.sizes, {}};
    for (const ir::OriginRef& origin : bound.suspects) launch.suspects.push_back(*origin);
    const int streamed =
        streamed_buffer(planned.kernel, bind_size_parameters(planned.typical_sizes));
    if (streamed != Instruction::kNone && bound.buffers[streamed].op() == Op::input)
      launch.streamed = launch.buffers[streamed];
    order_.add(open_subgraph(), std::move(launch), planned.kernel);
  }

  std::vector<int> buffers_of(const std::vector<Value>& roots) {
    std::vector<int> ids;
    for (const Value& root : roots) {
      const auto [entry, is_new] = buffer_ids_.try_emplace(root.id(), lowered_.plan.buffers.size());
      ids.push_back(entry->second);
      if (!is_new) continue;
      lowered_.plan.buffers.push_back(
          {storage_of(root.op()), root.dtype(), root.shape(), roots_.strides_of(root),
           root.type().opaque,
           root.op() == Op::constant ? root.node->get<Tensor>("data") : Tensor()});
    }
    return ids;
  }

  const ir::Graph& graph_;
  Roots roots_;
  Lowered lowered_;
  LaunchOrder order_{lowered_.plan};
  std::vector<std::vector<BoundKernel>> bound_;  ///< By group.
  int steps_passed_ = 0;
  std::unordered_map<int, int> buffer_ids_;
  std::unordered_map<std::string, int> kernel_ids_;
};

}  // namespace

Lowered lower(const ir::Graph& graph, const Target& target) { return Planner(graph, target).run(); }

std::string to_string(const Lowered& lowered) {
  std::string text = to_string(lowered.plan);
  for (std::size_t i = 0; i < lowered.kernels.size(); ++i) {
    text += fmt::format("\nkernel{}\n{}", i, lowered.kernels[i].kernel);
  }
  return text;
}

}  // namespace tilestitch::fusion
