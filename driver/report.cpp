#include "driver/report.h"

#include "base/text.h"

namespace tilestitch {

std::string to_string(const Report& report) {
  std::string text = report.padding.text.empty() ? "" : fmt::format("{}\n", report.padding);
  for (const auto& [label, launches] : report.subgraphs) {
    text += fmt::format("{}: launches {}\n", label, join(launches, " "));
  }
  for (std::size_t i = 0; i < report.kernels.size(); ++i) {
    const Report::Kernel& kernel = report.kernels[i];
    text += fmt::format(
        "kernel {} (x{}): {}\n  {} ({})\n", i, kernel.launches, kernel.summary, kernel.config,
        kernel.configs_measured == 0 ? "cost model"
                                     : fmt::format("best of {} measured", kernel.configs_measured));
    for (const Origin& origin : kernel.origins) text += fmt::format("  for {}\n", origin);
  }
  for (const ir::Break& it : report.breaks) text += fmt::format("break at {}\n", it);
  for (const auto& [kind, mesh_axis, bytes, causes] : report.collectives) {
    text += fmt::format("{} along mesh axis {}, {} bytes:\n  {}\n", kind, mesh_axis, bytes,
                        join(causes, "\n  "));
  }
  return visible_lines(text);
}

}  // namespace tilestitch
