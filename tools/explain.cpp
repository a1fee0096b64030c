#include "api/compilation/compilation.h"
#include "api/saved/loaded_program.h"
#include "api/saved/program_file.h"
#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "tools/commands.h"
#include "tools/dims.h"
#include "tools/picture.h"

namespace tilestitch::tools {

void explain(const Subject& subject, const std::string& picture, const Options& options) {
  const std::vector<ir::Entry> entries = read_program(subject.path);
  const ir::Entry& entry = choose_entry(entries, subject.entry, &ir::Entry::name);
  const ir::Graph graph = ir::with_typical(entry.graph, single_sizes(subject.dims, entry.graph));
  const Settings settings = detail::settings_for_loading(options);
  const bool runs_here = find_target(settings.target).runs_here;
  Compilation compilation(graph, settings, nullptr,
                          runs_here ? std::nullopt : std::optional(Compilation::Warming{}));
  compilation.store_all([](double /*part*/) {});

  fmt::print("entry {}, for {}\n", entry.name, compilation.occasion());
  for (const ir::Value& it : graph.inputs()) {
    if (role_of(it) == Role::argument) fmt::print("takes {}: {}\n", name_of(it), it.type());
  }
  for (const ir::Value& it : graph.outputs) fmt::print("returns {}\n", it.type());
  Report report = report_on(compilation.blueprint());
  report.breaks = ir::breaks_of(graph);
  fmt::print("{}", report);
  if (!picture.empty()) draw(graph, compilation.blueprint(), picture);
}

}  // namespace tilestitch::tools
