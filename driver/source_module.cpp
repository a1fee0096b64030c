#include "driver/source_module.h"

namespace tilestitch {

Report report_on(const SourceModule& module) {
  Report report;
  report.padding = module.padding;
  for (const auto& [plan, first_kernel, bodies, is_preparation] : module.parts) {
    if (is_preparation) break;
    for (int id = 0; id < plan.kernels; ++id) {
      report.kernels.push_back(module.kernels[first_kernel + id].described);
    }
    for (const Plan::Step& step : plan.steps) {
      const auto* subgraph = std::get_if<Plan::Subgraph>(&step);
      if (subgraph == nullptr) continue;
      report.subgraphs.push_back({subgraph->label, {}});
      for (const Plan::Launch& launch : subgraph->launches) {
        report.subgraphs.back().launches.push_back(first_kernel + launch.kernel);
      }
    }
  }
  return report;
}

}  // namespace tilestitch
