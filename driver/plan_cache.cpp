#include "driver/plan_cache.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "codegen/kernel_store.h"
#include "compiler/ops/whole.h"
#include "driver/archive.h"
#include "driver/source_digest.h"
#include "runtime/backend.h"
#include "runtime/engine.h"
#include "tilestitch/error.h"

namespace tilestitch {
namespace {

constexpr std::string_view kHeader = "tilestitch plan 1\n";

/// The highest is the fastest.
auto merit_of(const Target& target) {
  const auto is_on = [](const std::string& feature) { return feature[0] == '+'; };
  const Engine* const bf16 = faster_than_f32(target, DType::bf16);
  const Engine* const int8 = int8_engine(target);
  return std::tuple(target.vector_bytes, bf16 ? bf16->rate : 0, int8 ? int8->rate : 0,
                    target.cpu == host_cpu_name(), std::ranges::count_if(target.features, is_on));
}

auto identity_of_plans(const ir::Graph& graph, const Settings& settings) {
  // A graph and its record, which has primitives alone, must find the same plans.
  ir::Outline outline = ops::has_whole_operators(graph) ? ir::outline_of(ops::decompose(graph))
                                                        : ir::outline_of(graph);
  const Digest family =
      digest({source_digest(), settings.freeze ? "frozen" : "",
              to_string(settings.precision) + (settings.skip_padding ? " without padding" : ""),
              outline.text});
  return std::make_shared<const PlanCache::Identity>(
      PlanCache::Identity{family, std::move(outline.origins)});
}

/// Then only the cost model's choice will do, whatever other processes have measured.
bool must_repeat(const Settings& settings) {
  return settings.deterministic && settings.tune == Tune::off;
}

}  // namespace

PlanCache::PlanCache(const ir::Graph& graph, const Settings& settings,
                     const std::optional<Stored>& known)
    : settings_(settings),
      cache_(settings),
      wanted_{target_for(settings), "", 0, settings.tune, graph.symbols},
      identity_(known ? known->identity : identity_of_plans(graph, settings)) {
  wanted_.cpu = backend_of(wanted_.target).model_of(wanted_.target);
  wanted_.threads = threads_on(wanted_.target, settings.threads);
  if (!wanted_.target.runs_here) wanted_.level = Tune::off;
}

Digest PlanCache::key_of(const PlanMetadata& metadata) const {
  // Without the level, so that a better tuned one replaces it, unless its results must repeat.
  const bool stays = must_repeat(settings_) && !metadata.is_warmed;
  return member_key(
      family(), fmt::format("{} {} {} {} {}{}", metadata.target, metadata.cpu, metadata.threads,
                            sizes_text(metadata.sizes), metadata.is_warmed, stays ? " stays" : ""));
}

std::optional<PlanCache::Stored> PlanCache::parse(const Bytes& content) const {
  const Bytes bytes = content.part(content.view.find('\n', kHeader.size()) + 1);
  try {
    PlanMetadata it = unarchive_metadata(bytes.view);
    // A stored target does not say which GPU it is, so the one at hand takes its place.
    if (is_same_target(it, wanted_)) it.target = wanted_.target;
    return Stored{std::move(it), bytes, identity_};
  } catch (const Error&) {
    return std::nullopt;  // Like any damaged entry, it is a miss.
  }
}

std::vector<PlanCache::Stored> PlanCache::all() const {
  std::vector<Stored> found;
  for (const Bytes& content : cache_.read_family(family(), EntryKind::plan)) {
    if (auto stored = parse(content)) found.push_back(*std::move(stored));
  }
  return found;
}

std::vector<PlanCache::Stored> PlanCache::exact() const {
  std::vector<Stored> found;
  for (PlanMetadata metadata = wanted_; const bool is_warmed : {true, false}) {
    metadata.is_warmed = is_warmed;
    const auto content = cache_.read(key_of(metadata), EntryKind::plan);
    if (auto stored = content ? parse(*content) : std::nullopt) found.push_back(*std::move(stored));
  }
  return found;
}

bool PlanCache::accepts(const PlanMetadata& it) const {
  if (!it.target.runs_here || (settings_.target != "host" && !is_same_target(it, wanted_)))
    return false;
  if (it.needs_library && !backend_of(it.target).has_library()) return false;
  const bool may_differ = it.level != Tune::off || it.sizes != wanted_.sizes;
  if (must_repeat(settings_) && may_differ && !it.is_warmed) return false;
  if (!may_compile()) return true;
  // Whoever warms wants no first call to compile, unless the process itself asks for more.
  if (it.is_warmed) return wanted_.level != Tune::full || it.level == Tune::full;
  return is_same_target(it, wanted_) && it.cpu == wanted_.cpu && it.threads == wanted_.threads &&
         it.level >= wanted_.level && distance_between(it.sizes, wanted_.sizes) <= 1;
}

std::vector<PlanCache::Stored> PlanCache::usable() const {
  std::vector<Stored> found = all();
  std::erase_if(found, [&](const Stored& it) { return !accepts(it.metadata); });
  if (!may_compile() && found.size() > 1) drop_incomplete(found);
  std::ranges::stable_sort(found, std::greater{}, [&](const Stored& stored) {
    const PlanMetadata& it = stored.metadata;
    return std::tuple(merit_of(it.target), -distance_between(it.sizes, wanted_.sizes),
                      it.cpu == wanted_.cpu, -std::abs(it.threads - wanted_.threads), it.level);
  });
  if (found.empty()) return found;
  const PlanMetadata best = found.front().metadata;
  std::erase_if(found, [&](const Stored& it) { return !is_same_target(it.metadata, best); });
  return found;
}

/// One that lacks a kernel would fail, and so must not hide one that does not.
void PlanCache::drop_incomplete(std::vector<Stored>& plans) const {
  std::map<std::string, codegen::KernelStore> stores;     // By target.
  std::set<std::pair<std::string, std::string>> present;  // Plans share most of their kernels.
  const auto is_whole = [&](const Stored& plan) {
    const std::string target = to_string(plan.metadata.target);
    const auto& store = stores.try_emplace(target, settings_, plan.metadata.target).first->second;
    return std::ranges::all_of(open(plan).kernels, [&](const SourceModule::Kernel& kernel) {
      std::pair key(target, kernel.described.source);
      return present.contains(key) ||
             (store.is_stored(kernel.source()) && present.insert(std::move(key)).second);
    });
  };
  std::vector<Stored> whole;
  std::ranges::copy_if(plans, std::back_inserter(whole), is_whole);
  if (!whole.empty()) plans = std::move(whole);
}

SourceModule PlanCache::open(const Stored& stored) const {
  return unarchive_module(stored.bytes.view, identity_->origins);
}

std::vector<std::string> PlanCache::missing_kernels(const Stored& stored) const {
  const codegen::KernelStore store(settings_, stored.metadata.target);
  std::vector<std::string> summaries;
  for (const SourceModule::Kernel& kernel : open(stored).kernels) {
    if (!store.is_stored(kernel.source())) summaries.push_back(kernel.described.summary);
  }
  return summaries;
}

bool PlanCache::store(const PlanMetadata& metadata, const SourceModule& module) const {
  return cache_.write(
      key_of(metadata), EntryKind::plan,
      fmt::format("{}{}\n{}", kHeader, metadata, archive(metadata, module, identity_->origins)));
}

bool is_same_target(const PlanMetadata& a, const PlanMetadata& b) {
  return to_string(a.target) == to_string(b.target);
}

std::string describe_plan_entry(std::string_view content) {
  content.remove_prefix(content.find('\n') + 1);
  return std::string(content.substr(0, content.find('\n')));
}

}  // namespace tilestitch
