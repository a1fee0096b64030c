#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "driver/compilation.h"
#include "driver/frozen_weights.h"
#include "runtime/backend.h"
#include "runtime/cache/trust.h"
#include "serving/program_file.h"
#include "serving/signature.h"
#include "tilestitch/stats.h"
#include "tools/jobs.h"
#include "tools/progress.h"

namespace tilestitch::tools {
namespace {

using Json = nlohmann::ordered_json;

double parse_seconds(const std::string& text) {
  if (text.empty()) return Compilation::AheadOfTime{}.seconds;
  const std::map<std::string, double> units{{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  char* end = nullptr;
  const double count = std::strtod(text.c_str(), &end);
  if (end == text.c_str() || !(count >= 0) || !units.contains(end)) {
    fail("--budget is '{}', but must be a time such as 90s, 10m or 2h", text);
  }
  return count * units.at(end);
}

/// Each result reaches the cache whole as soon as it is there, so nothing needs saving here.
void stop_at_once(int signal) {
  constexpr std::string_view kNote =
      "\ntilestitch: stopped. Finished work is in the cache, and the same command goes on from "
      "it.\n";
  std::ignore = write(STDERR_FILENO, kNote.data(), kNote.size());
  _exit(128 + signal);
}

Json json_of(const Job& job) {
  return {{"graph", job.path.string()},
          {"entry", job.entry->name},
          {"sizes", std::map<std::string, std::int64_t>(job.sizes.begin(), job.sizes.end())},
          {"target", job.settings.target}};
}

void print(const Json& summary) {
  fmt::print("{}\n", summary.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// The plans of each graph and target, read once for all its sizes.
using Listings = std::map<std::pair<Digest, std::string>, std::vector<PlanCache::Stored>>;

/// What a process with compile="error" would not find.
Words missing_for(const Job& job, Listings& listings) {
  const PlanCache plans(ir::with_typical(job.entry->graph, job.sizes), job.settings);
  const auto [listing, is_new] = listings.try_emplace({plans.family(), job.settings.target});
  if (is_new) listing->second = plans.all();
  Words missing{"its plan"};
  for (const PlanCache::Stored& stored : listing->second) {
    const PlanMetadata& it = stored.metadata;
    const auto is_asked_for = [&](const auto& size) {
      return !job.sizes.contains(size.first) || job.sizes.at(size.first) == size.second;
    };
    if (!std::ranges::all_of(it.sizes, is_asked_for)) continue;
    const bool serves =
        job.settings.target == "host" ? it.target.runs_here : is_same_target(it, plans.wanted());
    if (!serves) continue;
    missing = plans.missing_kernels(stored);
    for (std::string& kernel : missing) kernel.insert(0, "the kernel ");
    if (job.level_was_given && it.level < plans.wanted().level) {
      missing.push_back(fmt::format("tuning at the level '{}'", job.settings.tune));
    }
    if (missing.empty()) break;
  }
  return missing;
}

int check(const std::vector<Job>& jobs, bool as_json) {
  Json rows = Json::array();
  std::size_t incomplete = 0;
  Listings listings;
  for (const Job& job : jobs) {
    const Words missing = missing_for(job, listings);
    incomplete += missing.empty() ? 0 : 1;
    rows.emplace_back(json_of(job))["missing"] = missing;
    for (const std::string& it : as_json ? Words{} : missing) fmt::print("{} lacks {}\n", job, it);
  }
  as_json ? print({{"version", 1}, {"plans", rows}, {"complete", incomplete == 0}})
          : fmt::print("{} of {} plan(s) are complete\n", jobs.size() - incomplete, jobs.size());
  return incomplete == 0 ? 0 : 1;
}

/// Packs the weights now, so that programs which start on this machine find them in the cache. It
/// does nothing for a graph that came without its weights.
void pack_weights(const Job& job, const ir::Graph& graph) {
  if (job.is_recorded || job.rank || !job.settings.freeze || !job.file->has_weights()) return;
  const formats::NamedTensors weights = job.file->weights();
  std::vector<Tensor> inputs;
  for (const ir::Value& it : graph.inputs()) {
    inputs.push_back(role_of(it) == Role::weight ? weights.at(name_of(it)) : Tensor());
  }
  share_packed_weights_like(job.file->weights_path());
  const auto warmed = PlanCache(graph, job.settings).exact();
  const CompiledGraph compiled(graph, job.settings, nullptr,
                               warmed.empty() ? std::nullopt : std::optional(warmed.front()));
  FrozenWeights(job.settings).prepared_for(compiled, inputs, job.settings.threads);
}

Json warm_one(const Job& job, double seconds, Progress& progress) {
  const Stats before = stats();
  const ir::Graph graph = ir::with_typical(job.entry->graph, job.sizes);
  Compilation compilation(graph, job.settings, nullptr, Compilation::AheadOfTime{seconds});
  compilation.store_all([&](double part) { progress.advance(part); });
  const PlanMetadata& metadata = compilation.metadata();
  if (metadata.target.runs_here && is_host(metadata.target.device)) pack_weights(job, graph);
  Json row = json_of(job);
  row["kernels"] = compilation.module().kernels.size();
  row["kernels_compiled"] = stats().kernels_compiled - before.kernels_compiled;
  row["configs_measured"] = stats().configs_measured - before.configs_measured;
  row["tuned"] = metadata.target.runs_here && job.settings.tune != Tune::off;
  row["note"] = !metadata.target.runs_here ? "untuned, as this machine cannot run the target"
                : metadata.level >= job.settings.tune ? fmt::format("tune {}", metadata.level)
                : std::isinf(seconds)                 ? "tuned until the memory ran out"
                                                      : "tuned until the time ran out";
  if (row["kernels_compiled"] == 0) progress.discount();
  return row;
}

Json warm_all(const std::vector<Job>& jobs, double budget, const Stopwatch& stopwatch) {
  const auto tunes = [](const Job& it) { return find_target(it.settings.target).runs_here; };
  Progress progress(jobs.size());
  Json rows = Json::array();
  auto jobs_to_tune = static_cast<double>(std::ranges::count_if(jobs, tunes));
  for (const Job& job : jobs) {
    progress.start(to_string(job));
    const double left = std::max(budget - stopwatch.seconds(), 0.0);
    rows.push_back(warm_one(job, left / std::max(jobs_to_tune, 1.0), progress));
    if (tunes(job)) --jobs_to_tune;
  }
  return rows;
}

}  // namespace

int warm(const WarmArguments& arguments, const Options& options) {
  const Stopwatch stopwatch;
  const double budget = parse_seconds(arguments.budget);
  std::vector<Job> jobs = jobs_for(arguments, options);
  const DiskCache cache(jobs.front().settings);  // It keeps any bundles open for all the jobs.
  if (arguments.check) return check(jobs, arguments.json);
  for (Job& job : jobs) {
    // The environment may be that of a service, which forbids compiling or records its calls.
    job.settings.compile = Policy::allow;
    job.settings.record.clear();
  }
  const Settings& settings = jobs.front().settings;
  cache.expect_writable();
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, stop_at_once);

  const Json rows = warm_all(jobs, budget, stopwatch);
  // The cache never fails a program, but here a full disk or an eviction must not go unnoticed.
  Listings listings;
  const auto is_lost = [&](Job job) {
    return job.level_was_given = false, !missing_for(job, listings).empty();
  };
  if (const auto lost = std::ranges::find_if(jobs, is_lost); lost != jobs.end()) {
    fail("the cache '{}' has not kept {}: it is full, or cache_size is too small",
         settings.cache_dir, *lost);
  }
  const Stats total = stats();
  if (arguments.json) {
    print({{"version", 1},
           {"plans", rows},
           {"kernels_compiled", total.kernels_compiled},
           {"configs_measured", total.configs_measured},
           {"seconds", stopwatch.seconds()},
           {"cache", settings.cache_dir}});
    return 0;
  }
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    fmt::print("{}: {} kernel(s), {}\n", jobs[i], rows[i]["kernels"].get<int>(),
               rows[i]["note"].get<std::string>());
  }
  fmt::print(
      "{} plan(s) warmed in {:.1f} s: {} kernel(s) compiled, {} config(s) measured\n{} has {}\n",
      jobs.size(), stopwatch.seconds(), total.kernels_compiled, total.configs_measured,
      settings.cache_dir, cache_totals(settings.cache_dir));
  return 0;
}

}  // namespace tilestitch::tools
