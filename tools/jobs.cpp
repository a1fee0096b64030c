#include "tools/jobs.h"

#include <algorithm>
#include <sstream>

#include "api/compilation/occasion.h"
#include "api/saved/loaded_program.h"
#include "api/saved/program_file.h"
#include "base/check.h"
#include "tools/manifest.h"

namespace tilestitch::tools {
namespace {

namespace fs = std::filesystem;

std::vector<Order> orders_in(const fs::path& path) {
  if (!fs::is_directory(path)) {
    return path.extension() == ".toml" ? read_manifest(path) : std::vector<Order>{{path}};
  }
  std::set<fs::path> manifests;
  for (const fs::path& it : fs::directory_iterator(path)) {
    if (it.extension() == ".toml") manifests.insert(it);
  }
  if (manifests.empty()) fail("the folder '{}' has no manifest", path.string());
  std::vector<Order> orders;
  for (const fs::path& it : manifests)
    std::ranges::move(read_manifest(it), std::back_inserter(orders));
  return orders;
}

Words split_at_commas(const Words& flags) {
  Words words;
  for (const std::string& flag : flags) {
    std::istringstream list(flag);
    for (std::string word; std::getline(list, word, ',');) words.push_back(word);
  }
  return words;
}

class Lister {
 public:
  Lister(const WarmArguments& arguments, Options options)
      : dims_(parse_dims(arguments.dims)),
        targets_(split_at_commas(arguments.targets)),
        options_(std::move(options)) {
    if (!arguments.budget.empty()) options_.tune = options_.tune.value_or(Tune::full);
  }

  void add(Order order) {
    auto& entries = files_[{order.path, order.is_recorded}];
    if (!entries) {
      entries = std::make_shared<const std::vector<ir::Entry>>(
          order.is_recorded ? read_entries(order.path) : read_program(order.path));
    }
    Bindings symbols;
    for (const ir::Entry& it : *entries)
      symbols.insert(it.graph.symbols.begin(), it.graph.symbols.end());
    for (const auto& [name, sizes] : order.dims) {
      if (!symbols.contains(name)) refuse_unknown_size(name, symbols);
    }
    symbols_.merge(symbols);

    // A flag beats the manifest.
    for (const auto& [name, sizes] : dims_) order.dims[name] = sizes;
    Options options = options_;
    options.tune = options.tune ? options.tune : order.options.tune;
    options.freeze = options.freeze ? options.freeze : order.options.freeze;
    Job job{order.path,
            entries,
            nullptr,
            {},
            detail::settings_for_loading(options),
            order.is_recorded,
            options.tune.has_value() && !order.is_recorded};
    if (!targets_.empty()) order.targets = targets_;
    if (order.targets.empty()) order.targets = {job.settings.target};
    for (const std::string& target : order.targets) {
      find_target(job.settings.target = target);
      for (const ir::Entry& entry : *entries) add_sizes(job, entry, order.dims);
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
    job.entry = &entry;
    const auto signature = job.is_recorded ? std::nullopt : std::optional<Signature>(entry.graph);
    for (Bindings& sizes : combinations(dims, entry.graph)) {
      job.sizes = sizes;
      sizes.insert(entry.graph.symbols.begin(), entry.graph.symbols.end());
      if (signature) signature->expect_allowed(sizes);
      jobs_.push_back(job);
    }
  }

  SizeLists dims_;
  Words targets_;
  Options options_;
  std::map<std::pair<fs::path, bool>, std::shared_ptr<const std::vector<ir::Entry>>> files_;
  Bindings symbols_;
  std::vector<Job> jobs_;
};

}  // namespace

std::string to_string(const Job& job) {
  std::string text = job.path.filename();
  if (job.entries->size() > 1) text += " " + job.entry->name;
  if (!job.sizes.empty()) text += " " + sizes_text(job.sizes);
  return fmt::format("{} for {}", text, job.settings.target);
}

std::vector<Job> jobs_for(const WarmArguments& arguments, const Options& options) {
  Lister lister(arguments, options);
  for (const std::string& path : arguments.paths) {
    for (const Order& order : orders_in(path)) {
      try {
        lister.add(order);
      } catch (const UserError& error) {
        if (std::string_view(error.what()).find(order.path.string()) != std::string::npos) throw;
        fail("{}: {}", order.path.string(), error.what());
      }
    }
  }
  return lister.finish();
}

}  // namespace tilestitch::tools
