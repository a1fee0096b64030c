#include "compiler/fusion/lower.h"

#include <unordered_map>

#include "base/text.h"
#include "compiler/fusion/normalize.h"

namespace tilestitch::fusion {
namespace {

using ir::Op;
using ir::Value;
using Home = Plan::Buffer::Home;

Home home_of(Op op) {
  switch (op) {
    case Op::input: return Home::input;
    case Op::constant: return Home::constant;
    case Op::copy: return Home::host;
    case Op::external: return Home::result;
    default: return Home::arena;
  }
}

class Planner {
 public:
  explicit Planner(const ir::Graph& graph) : graph_(graph), roots_(graph) {}

  Lowered run() {
    Plan& plan = lowered_.plan;
    plan.inputs = buffers_of(graph_.inputs());
    for (const Value& input : graph_.inputs()) {
      lowered_.input_bytes +=
          element_count(input.shape()).evaluate(graph_.symbols) * bytes_of(input.dtype());
    }
    const Grouping grouping = find_groups(graph_, roots_);
    for (const Group& group : grouping.groups) {
      if (const ir::Node* node = group.external) {
        plan.steps.emplace_back(
            Plan::Extern{node->integer("callee"), node->get<std::string>("name"),
                         buffers_of(node->operands), buffers_of(node->values())});
      } else {
        add_launch(build_kernel(group, roots_, grouping.escapes));
      }
    }
    plan.outputs = buffers_of(graph_.outputs);
    return std::move(lowered_);
  }

 private:
  void add_launch(BoundKernel bound) {
    normalize(bound, graph_.symbols);
    if (bound.kernel.stages.empty() || element_count(extents_of(bound.kernel.outer)) == 0) return;
    const auto [entry, is_new] =
        kernel_ids_.try_emplace(to_string(bound.kernel), lowered_.kernels.size());
    if (is_new) {
      PlannedKernel planned{std::move(bound.kernel), 0, evaluate(bound.sizes, graph_.symbols)};
      for (const Value& root : bound.buffers)
        planned.is_plan_input.push_back(root.op() == Op::input);
      lowered_.kernels.push_back(std::move(planned));
    }
    ++lowered_.kernels[entry->second].launches;
    lowered_.plan.steps.emplace_back(
        Plan::Launch{entry->second, buffers_of(bound.buffers), bound.sizes});
  }

  std::vector<int> buffers_of(const std::vector<Value>& roots) {
    std::vector<int> ids;
    for (const Value& root : roots) {
      const auto [entry, is_new] = buffer_ids_.try_emplace(root.id(), lowered_.plan.buffers.size());
      ids.push_back(entry->second);
      if (!is_new) continue;
      lowered_.plan.buffers.push_back(
          {home_of(root.op()), root.dtype(), root.shape(), roots_.strides_of(root),
           root.type().opaque,
           root.op() == Op::constant ? root.node->get<Tensor>("data") : Tensor()});
    }
    return ids;
  }

  const ir::Graph& graph_;
  Roots roots_;
  Lowered lowered_;
  std::unordered_map<int, int> buffer_ids_;
  std::unordered_map<std::string, int> kernel_ids_;
};

}  // namespace

Lowered lower(const ir::Graph& graph) { return Planner(graph).run(); }

std::string to_string(const Lowered& lowered) {
  std::string text = to_string(lowered.plan);
  for (std::size_t i = 0; i < lowered.kernels.size(); ++i) {
    text += fmt::format("\nkernel{}\n{}", i, lowered.kernels[i].kernel);
  }
  return text;
}

}  // namespace tilestitch::fusion
