#include <algorithm>

#include "base/text.h"
#include "compiler/ir/conditions.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/steps.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {

Graph check_measured_sizes(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& target = rewriter.target();
  std::vector<Guard> checked;
  for (const auto& node : graph.nodes()) {
    target.origin = node->origin;
    for (const Guard& guard :
         graph.measured.empty() ? std::vector<Guard>{} : conditions_of(*node)) {
      if (!graph.depends_on_data(guard.difference) || guard.proven() == true ||
          std::ranges::count(checked, guard) > 0) {
        continue;
      }
      checked.push_back(guard);
      ops::check(
          ops::guard_value(target, guard),
          fmt::format("a size or an index that depends on data is out of range: {} fails", guard));
    }
    rewriter.clone(*node);
  }
  return rewriter.finish();
}

}  // namespace tilestitch::ir
