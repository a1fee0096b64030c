#include "tools/jobs.h"

#include <strings.h>

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "distributed/generator_placements.h"
#include "driver/plan_metadata.h"
#include "serving/loaded_program.h"
#include "serving/program_file.h"
#include "tools/manifest.h"
#include "tools/mesh.h"

namespace tilestitch::tools {
namespace {

namespace fs = std::filesystem;

std::vector<GraphRequest> requests_in(const fs::path& path) {
  if (!fs::is_directory(path)) {
    return strcasecmp(path.extension().c_str(), ".toml") == 0 ? read_manifest(path)
                                                              : std::vector<GraphRequest>{{path}};
  }
  std::set<fs::path> manifests;
  for (const fs::path& it : fs::directory_iterator(path)) {
    if (it.extension() == ".toml") manifests.insert(it);
  }
  if (manifests.empty()) fail("the folder '{}' has no manifest", path.string());
  std::vector<GraphRequest> requests;
  for (const fs::path& it : manifests)
    std::ranges::move(read_manifest(it), std::back_inserter(requests));
  return requests;
}

Words split_at_commas(const Words& flags) {
  Words words;
  for (const std::string& flag : flags) {
    for (const std::string_view word : split(flag, ',')) words.emplace_back(word);
    if (words.back().empty()) words.pop_back();  // A list may end in a comma.
  }
  return words;
}

class JobBuilder {
 public:
  JobBuilder(const WarmArguments& arguments, Options options)
      : dims_(parse_dims(arguments.dims)),
        targets_(split_at_commas(arguments.targets)),
        mesh_(parse_mesh(arguments.mesh.shape)),
        placed_(parse_placed(arguments.mesh)),
        options_(std::move(options)) {
    if (!arguments.budget.empty()) options_.tune = options_.tune.value_or(Tune::full);
  }

  void add(GraphRequest request) {
    // A flag beats the manifest.
    Options options = options_;
    options.tune = options.tune ? options.tune : request.options.tune;
    if (!quantizes(options.precision.value_or(Precision::full)))
      options.freeze = options.freeze ? options.freeze : request.options.freeze;
    options.precision = options.precision ? options.precision : request.options.precision;
    if (!options.skip_padding) options.skip_padding = request.options.skip_padding;
    const Settings settings = detail::settings_for_loading(options);
    auto& file = files_[{request.path, request.is_recorded, settings.precision}];
    if (!file) {
      file = std::make_shared<const ProgramFile>(
          request.path, request.is_recorded ? std::nullopt : std::optional(settings.precision));
    }
    const std::vector<ir::Entry>& entries = file->entries;
    Bindings symbols;
    for (const ir::Entry& it : entries)
      symbols.insert(it.graph.symbols.begin(), it.graph.symbols.end());
    for (const auto& [name, sizes] : request.dims) {
      if (!symbols.contains(name)) refuse_unknown_size(name, symbols);
    }
    symbols_.merge(symbols);
    if (!request.is_recorded) expect_each_matches(placed_, entries);

    for (const auto& [name, sizes] : dims_) request.dims[name] = sizes;
    Job job{request.path,
            file,
            nullptr,
            {},
            settings,
            request.is_recorded,
            options.tune.has_value() && !request.is_recorded};
    if (!targets_.empty()) request.targets = targets_;
    if (request.targets.empty()) request.targets = {job.settings.target};
    for (const std::string& target : request.targets) {
      find_target(job.settings.target = target);
      for (const ir::Entry& entry : entries) add_sizes(job, entry, request.dims);
    }
  }

  std::vector<Job> finish() {
    for (const auto& [name, sizes] : dims_) {
      if (!symbols_.contains(name)) refuse_unknown_size(name, symbols_);
    }
    return std::move(jobs_);
  }

 private:
  void add_sizes(Job job, const ir::Entry& entry, const SizeLists& dims) {
    job.entry = {job.file, &entry};
    const auto signature = job.is_recorded ? std::nullopt : std::optional<Signature>(entry.graph);
    std::vector<Bindings> points = combinations(dims, entry.graph);
    std::size_t refused = 0;
    for (Bindings& sizes : points) {
      job.sizes = sizes;
      sizes.insert(entry.graph.symbols.begin(), entry.graph.symbols.end());
      try {
        if (signature) signature->expect_allowed(sizes);
        add_ranks(job);
      } catch (const UserError& error) {
        if (++refused == points.size()) throw;
        fmt::print(stderr, "tilestitch: warning: skipped {}: {}\n", job, error.what());
      }
    }
  }

  /// With a mesh, a job for each rank whose graph is not like an earlier one's.
  void add_ranks(Job job) {
    if (mesh_.empty() || job.is_recorded) return jobs_.push_back(std::move(job));
    const ir::Graph graph = ir::with_typical(job.entry->graph, job.sizes);
    const NamedPlacements placed = or_those_of_generator(placed_, job.file->entries, mesh_);
    const sharding::Expansion expansion(graph, request_for(graph, mesh_, placed));
    std::set<Digest> seen;
    const std::string name = job.entry->name;
    for (std::int64_t rank = 0; rank < ranks_in(mesh_); ++rank) {
      ir::Graph local = expansion.for_rank(coordinate_of(rank, mesh_)).graph;
      if (!seen.insert(digest({ir::outline_of(local).text})).second) continue;
      job.entry = std::make_shared<const ir::Entry>(ir::Entry{name, std::move(local)});
      job.rank = rank;
      jobs_.push_back(job);
    }
  }

  SizeLists dims_;
  Words targets_;
  Sizes mesh_;
  NamedPlacements placed_;
  Options options_;
  std::map<std::tuple<fs::path, bool, Precision>, std::shared_ptr<const ProgramFile>> files_;
  Bindings symbols_;
  std::vector<Job> jobs_;
};

}  // namespace

std::string to_string(const Job& job) {
  std::string text = job.path.filename();
  if (job.entry->name != ir::kMainEntry) text += " " + job.entry->name;
  if (job.rank) text += fmt::format(" rank {}", *job.rank);
  if (!job.sizes.empty()) text += " " + sizes_text(job.sizes);
  return fmt::format("{} for {}", visible(text), job.settings.target);
}

std::vector<Job> jobs_for(const WarmArguments& arguments, const Options& options) {
  JobBuilder builder(arguments, options);
  for (const std::string& path : arguments.paths) {
    for (const GraphRequest& request : requests_in(path)) {
      try {
        builder.add(request);
      } catch (const UserError& error) {
        if (std::string_view(error.what()).find(request.path.string()) != std::string::npos) throw;
        fail("{}: {}", request.path.string(), error.what());
      }
    }
  }
  return builder.finish();
}

}  // namespace tilestitch::tools
