#include <algorithm>

#include "base/text.h"
#include "compiler/ir/conditions.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/steps.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

Graph with_checks(const Graph& graph, bool of_all_sizes) {
  Rewriter rewriter(graph);
  Graph& target = rewriter.target();
  std::vector<Guard> checked;
  for (const auto& node : graph.nodes()) {
    target.origin = node->origin;
    const bool may_need_some = of_all_sizes || !graph.measured.empty();
    for (const Guard& guard : may_need_some ? conditions_of(*node) : std::vector<Guard>{}) {
      const bool is_of_data = graph.depends_on_data(guard.difference);
      if ((!is_of_data && !of_all_sizes) || guard.proven() == true ||
          std::ranges::count(checked, guard) > 0) {
        continue;
      }
      checked.push_back(guard);
      ops::check(ops::guard_value(target, guard),
                 fmt::format("a size or an index {}is out of range: {} fails",
                             is_of_data ? "that depends on data " : "", guard));
    }
    rewriter.clone(*node);
  }
  return rewriter.finish();
}

}  // namespace

Graph check_measured_sizes(const Graph& graph) { return with_checks(graph, false); }
Graph check_all_sizes(const Graph& graph) { return with_checks(graph, true); }

}  // namespace tilestitch::ir
