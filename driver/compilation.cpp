#include "driver/compilation.h"

#include <algorithm>
#include <numeric>

#include "base/interruption.h"
#include "base/logging.h"
#include "base/progress.h"
#include "base/text.h"
#include "codegen/generator.h"

namespace tilestitch {
namespace {

std::string compiling_text(std::size_t kernels) {
  return fmt::format("compiling {} kernel{}", kernels, kernels == 1 ? "" : "s");
}

}  // namespace

Compilation::Compilation(const ir::Graph& graph, const Settings& settings, const Dumper& dumper,
                         std::optional<AheadOfTime> warming,
                         const std::optional<PlanCache::Stored>& chosen)
    : settings_(settings),
      warming_(warming),
      plans_(graph, settings, chosen),
      metadata_(plans_.wanted()),
      dump_(settings.dump) {
  if (!warming) runnable_target(settings.target);
  std::optional<PlanCache::Stored> stored;
  const bool watches_passes = dumper || dump_.enabled();
  if (!watches_passes) stored = chosen ? chosen : find_stored();
  if (stored) metadata_ = stored->metadata;
  // With compile="error" the configs are whatever could be found, and no result of tuning.
  should_store_plan_ =
      stored ? warming && !metadata_.is_warmed : !dumper && settings.compile == Policy::allow;
  metadata_.is_warmed |= warming.has_value();
  store_.emplace(settings, metadata_.target);
  const ir::PassOptions options = pass_options_for(graph, settings, metadata_.target);
  if (stored) {
    module_ = plans_.open(*stored);
    return;
  }
  const Dumper paused_dumper = [&](const std::string& text) {
    const ProgressPause pause;  // A dumper is likely to print.
    return dumper(text);
  };
  Planned planned = [&] {
    const Activity activity("planning kernels");
    return run_pipeline(graph, options, metadata_.target, dump_, dumper ? paused_dumper : nullptr);
  }();
  module_ = std::move(planned.module);
  planned_ = std::move(planned.kernels);
  tuners_.resize(planned_.size());
  // A preparation may never run, if another program has done its work. It must not hold the plan
  // up.
  for (int part = 0; part < std::ssize(planned_); ++part) {
    if (module_.parts[part].is_preparation) choose_all(part);
  }
}

std::optional<PlanCache::Stored> Compilation::find_stored() const {
  for (const PlanCache::Stored& stored : warming_ ? plans_.exact() : plans_.usable()) {
    if (!warming_ || stored.metadata.level >= plans_.wanted().level) return stored;
  }
  return std::nullopt;
}

std::vector<ReadyKernel> Compilation::load(int part, const std::string& label,
                                           const std::vector<int>& ids) {
  const std::scoped_lock lock(compiling_);
  const Stopwatch stopwatch;
  const auto log = [&](const std::string& text) {
    write_log(LogLevel::info, fmt::format("{}: {}", label, text), settings_.log);
  };
  log(fmt::format("compiling {} kernel(s)", ids.size()));
  const SourceModule::Kernel* kernels = &module_.kernels[module_.parts[part].first_kernel];
  const auto tune = [&] {
    std::vector<codegen::Source> sources;
    sources.reserve(ids.size());
    choose(part, ids);
    for (const int id : ids) sources.push_back(kernels[id].source());
    return sources;
  };
  const auto sources = dump_.stage("tune.txt", tune, [&](const auto& /*sources*/) {
    return join(ids, "\n", [&](int id) { return kernels[id].described.config; });
  });
  const auto compile = [&] {
    const Activity activity(compiling_text(sources.size()));
    return store_->load(sources);
  };
  auto ready = dump_.stage("compile.txt", compile,
                           [&](const auto& /*kernels*/) { return to_string(store_->target()); });
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto& [described, division, flops, bytes] = kernels[ids[i]];
    ready[i].name = fmt::format("{} ({})", described.summary, described.config);
    ready[i].flops = flops;
    ready[i].bytes = bytes;
  }
  store_plan_if_complete();
  log(fmt::format("compiled in {:.2f} s", stopwatch.seconds()));
  return ready;
}

void Compilation::store_all(const Progress& progress) {
  const std::scoped_lock lock(compiling_);
  const bool tunes = !planned_.empty() && metadata_.level != Tune::off;
  const double tuning = tunes ? (metadata_.level == Tune::full ? 0.9 : 0.5) : 0;
  double done = 0;
  for (int part = 0; part < std::ssize(planned_); ++part) {
    choose_all(part, [&](int id) {
      if (part == 0) progress(done += tuning * tuners_[0]->share_of(id));
    });
  }
  const std::vector<SourceModule::Kernel>& kernels = module_.kernels;
  const Activity activity(compiling_text(kernels.size()));
  std::vector<codegen::Source> batch;
  for (std::size_t i = 1; i <= kernels.size(); ++i) {
    batch.push_back(kernels[i - 1].source());
    if (std::ssize(batch) < 4 * store_->jobs() && i < kernels.size()) continue;
    store_->store(std::exchange(batch, {}));
    progress(tuning + (1 - tuning) * static_cast<double>(i) / static_cast<double>(kernels.size()));
  }
  store_plan_if_complete();
}

autotune::Tuner& Compilation::tuner_for(int part) {
  if (tuners_[part]) return *tuners_[part];
  const bool tunes = !module_.parts[part].is_preparation && metadata_.target.runs_here;
  const auto parts = std::ranges::count(module_.parts, false, &SourceModule::Part::is_preparation);
  const autotune::TuningOptions options{
      tunes ? settings_.tune : Tune::off, settings_.threads, planned_[part].input_bytes,
      warming_.value_or(AheadOfTime{}).seconds / static_cast<double>(parts)};
  return tuners_[part].emplace(planned_[part].all, options, *store_);
}

void Compilation::choose_all(int part, const std::function<void(int)>& done) {
  std::vector<int> ids(planned_[part].all.size());
  std::iota(ids.begin(), ids.end(), 0);
  choose(part, std::move(ids), done);
}

void Compilation::choose(int part, std::vector<int> ids, const std::function<void(int)>& done) {
  const int first = module_.parts[part].first_kernel;
  std::erase_if(ids, [&](int id) { return module_.kernels[first + id].is_chosen(); });
  if (ids.empty()) return;
  const Activity activity("tuning");
  tuner_for(part).avoid_spills(ids);
  for (int started = 0; const int id : ids) {
    poll_interruption();
    activity.say(fmt::format("tuning kernel {} of {}", ++started, ids.size()));
    choose_one(part, id);
    if (done) done(id);
  }
}

void Compilation::choose_one(int part, int id) {
  const SourceModule::Part& owner = module_.parts[part];
  SourceModule::Kernel& kernel = module_.kernels[owner.first_kernel + id];
  const fusion::PlannedKernel& planned = planned_[part].all[id];
  const autotune::Choice choice = tuner_for(part).choose(id);
  metadata_.needs_library |= choice.config.family->is_library;
  if (choice.was_cut_short) metadata_.level = Tune(static_cast<int>(settings_.tune) - 1);
  auto [text, division] = choice.config.emit(planned.kernel, store_->target());
  const std::string stem =
      fmt::format("{}{}", owner.is_preparation ? "preparation" : "kernel", owner.first_kernel + id);
  const codegen::Generator& generator = codegen::generator_of(store_->target());
  dump_.write(stem + generator.source_suffix, text);
  if (choice.measured > 0) dump_.write(stem + ".times", choice.measurements);
  if (dump_.enabled() && generator.dumped_object_suffix != nullptr)
    dump_.write(stem + generator.dumped_object_suffix, store_->object_of({text, division}));
  const NoFork publishing;
  kernel = {{summary_of(planned.kernel), to_string(choice.config), choice.measured,
             planned.launches, std::move(text), planned.origins},
            division,
            flops_of(planned.kernel),
            traffic_of(planned.kernel)};
}

void Compilation::store_plan_if_complete() {
  if (!should_store_plan_ ||
      !std::ranges::all_of(module_.kernels, &SourceModule::Kernel::is_chosen))
    return;
  should_store_plan_ = false;
  // This process may have found the weights packed, but the next one to use the plan may not.
  std::vector<codegen::Source> unused;
  for (const auto& [plan, first, bodies, is_preparation] : module_.parts) {
    for (int id = first; is_preparation && id < first + plan.kernels; ++id) {
      if (!store_->is_stored(module_.kernels[id].source()))
        unused.push_back(module_.kernels[id].source());
    }
  }
  if (plans_.store(metadata_, module_)) store_->store(unused);
}

}  // namespace tilestitch
