#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/results.h"
#include "distributed/generator_placements.h"
#include "driver/compilation.h"
#include "serving/loaded_program.h"
#include "serving/ports.h"
#include "serving/program_file.h"
#include "tools/commands.h"
#include "tools/dims.h"
#include "tools/mesh.h"
#include "tools/outputs.h"
#include "tools/picture.h"

namespace tilestitch::tools {

void explain(const EntryArguments& which, const MeshArguments& mesh, const std::string& picture,
             const Options& options) {
  const Settings settings = detail::settings_for_loading(options);
  const std::vector<ir::Entry> entries = ProgramFile(which.path, settings.precision).entries;
  expect_distinct_files({{"--picture", picture}}, files_of_program(which.path));
  const ir::Entry& entry = choose_entry(entries, which.entry, &ir::Entry::name);
  const Bindings sizes = single_sizes(which.dims, entry.graph);
  if (!which.dims.empty()) Signature(entry.graph).expect_allowed(sizes);
  sharding::Expansion::Local first_rank{ir::with_typical(entry.graph, sizes), {}};
  NamedPlacements placed = parse_placed(mesh);
  if (const Sizes shape = parse_mesh(mesh.shape); !shape.empty()) {
    placed = or_those_of_generator(placed, entries, shape);
    expect_each_matches(placed, entries);
    const sharding::Expansion expansion(first_rank.graph,
                                        request_for(first_rank.graph, shape, placed));
    first_rank = expansion.for_rank(Sizes(shape.size(), 0));
  }
  const ir::Graph& graph = first_rank.graph;
  const bool runs_here = find_target(settings.target).runs_here;
  Compilation compilation(graph, settings, nullptr,
                          runs_here ? std::nullopt : std::optional(Compilation::AheadOfTime{}));
  compilation.store_all([](double /*part*/) {});

  std::FILE* console = stream_for_messages({picture});
  fmt::print(console, "entry {}, for {}\n", visible(entry.name), compilation.metadata());
  for (const ir::Value& it : graph.inputs()) {
    if (role_of(it) == Role::argument)
      fmt::print(console, "takes {}: {}\n", visible(name_of(it)), it.type());
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const bool is_named = ops::is_named_output(entry.graph.outputs[i]);
    fmt::print(console, "returns {}{}\n",
               is_named ? visible(output_name(entry.graph, i)) + ": " : "",
               graph.outputs[i].type());
  }
  Report report = report_on(compilation.module());
  report.breaks = ir::breaks_of(graph);
  report.collectives = first_rank.messages;
  fmt::print(console, "{}", report);
  if (!picture.empty()) draw(graph, compilation.module(), picture);
}

}  // namespace tilestitch::tools
