#include <algorithm>

#include "autotune/record.h"
#include "base/atomic_file.h"
#include "base/check.h"
#include "base/file_formats.h"
#include "driver/plan_cache.h"
#include "runtime/cache/eviction.h"
#include "runtime/cache/trust.h"
#include "tools/outputs.h"

namespace tilestitch::tools {
namespace {

namespace fs = std::filesystem;

std::string size_text(std::int64_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fmt::format("{:.1f} KiB", kibibytes)
                          : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

std::string age_text(fs::file_time_type time) {
  const auto minutes =
      std::chrono::duration_cast<std::chrono::minutes>(fs::file_time_type::clock::now() - time)
          .count();
  if (minutes < 120) return fmt::format("{} min", minutes);
  return minutes < 48 * 60 ? fmt::format("{} h", minutes / 60)
                           : fmt::format("{} days", minutes / (24 * 60));
}

std::string totals_of(const Bundle& entries) {
  std::int64_t bytes = 0;
  for (const auto& [name, file] : entries) bytes += std::ssize(file.view);
  return fmt::format("{} entries, {}", entries.size(), size_text(bytes));
}

/// A folder that does not exist yet is an empty cache.
void expect_trusted(const std::string& path) {
  const auto reason = fs::exists(path) ? reason_to_distrust(path) : std::nullopt;
  if (reason) fail("the cache '{}' is not used: {}", path, *reason);
}

struct Contents {
  Bundle entries;
  std::map<EntryName, std::string> refusals{};  ///< Why an entry cannot be trusted or read.
};

/// The entries of a folder or a bundle. One that another process removes meanwhile is left out.
Contents contents_of(const std::string& path) {
  if (fs::is_regular_file(path)) return {read_bundle(path)};
  Contents contents;
  for (const EntryFile& it : list_entries(path)) {
    const auto [bytes, refusal] = load_if_trusted(it.path);
    if (bytes) contents.entries[it.name] = *bytes;
    if (refusal) contents.refusals[it.name] = *refusal;
  }
  return contents;
}

/// The writable folder, and then the layers.
Words places_of(const Settings& settings) {
  Words places = layers_of(settings);
  for (const std::string& it : places) {
    if (!fs::exists(it)) fail("the cache layer '{}' does not exist", it);
  }
  places.insert(places.begin(), settings.cache_dir);
  std::ranges::for_each(places, expect_trusted);
  return places;
}

void list_one(const EntryName& name, std::int64_t bytes, const std::string& age,
              const Bytes& file) {
  const auto plan = name.kind == EntryKind::plan ? content_of(name.key, file) : std::nullopt;
  fmt::print("{:<41} {:>10} {:>8}{}\n", name, size_text(bytes), age,
             plan ? "  " + describe_plan_entry(plan->view) : "");
}

/// How well tuned an entry is. One key can have better and worse ones.
Tune level_of(EntryKind kind, const Bytes& content) {
  if (kind == EntryKind::tuning)
    return autotune::parse_record(std::string(content.view))
        .value_or(autotune::TuningRecord{})
        .level;
  const std::string text = kind == EntryKind::plan ? describe_plan_entry(content.view) : "";
  for (const Tune level : {Tune::full, Tune::quick}) {
    if (text.find(fmt::format(", tune {},", level)) != std::string::npos) return level;
  }
  return Tune::off;
}

/// `pack` takes the path of the bundle. A user who gives it a program's would lose that program.
void expect_no_program_at(const std::string& path) {
  if (std::error_code unknown; is_stream(path) || !fs::is_regular_file(path, unknown)) return;
  const Bytes old = load_file(path);
  if (looks_like(old.view, FileFormat::graph) || looks_like(old.view, FileFormat::safetensors)) {
    fail("'{}' is a program's graph or weights, so choose another path for the bundle", path);
  }
}

bool has_private_weights(const fs::path& place, const EntryName& name) {
  if (name.kind != EntryKind::weights) return false;
  const fs::path file = fs::is_directory(place) ? place / to_string(name) : place;
  return (fs::status(file).permissions() & fs::perms::others_read) == fs::perms::none;
}

}  // namespace

std::string cache_totals(const std::string& folder) {
  const std::vector<EntryFile> entries = list_entries(folder);
  std::int64_t bytes = 0;
  for (const EntryFile& it : entries) bytes += it.bytes;
  return fmt::format("{} entries, {}", entries.size(), size_text(bytes));
}

void list_cache(const Options& options) {
  for (const std::string& place : places_of(resolve(options))) {
    auto [entries, refusals] = contents_of(place);
    for (const EntryFile& it : list_entries(place))
      list_one(it.name, it.bytes, age_text(it.used), entries[it.name]);
    const bool is_bundle = fs::is_regular_file(place);
    for (const auto& [name, file] : is_bundle ? entries : Bundle{})
      list_one(name, std::ssize(file.view), "", file);
    fmt::print("{} has {}{}\n", place, is_bundle ? totals_of(entries) : cache_totals(place),
               refusals.empty() ? ""
                                : fmt::format(", but {} are not used: {}", refusals.size(),
                                              refusals.begin()->second));
  }
}

int verify_cache(bool removes, const Options& options) {
  const Settings settings = resolve(options);
  if (!fs::exists(settings.cache_dir) && layers_of(settings).empty())
    fail("there is no cache '{}'", settings.cache_dir);
  int checked = 0;
  int damaged = 0;
  int removed = 0;
  int refused = 0;
  for (const std::string& place : places_of(settings)) {
    const auto [entries, refusals] = contents_of(place);
    for (const auto& [name, reason] : refusals) {
      ++refused;
      fmt::print("not used: {}/{}: {}\n", place, name, reason);
    }
    for (const auto& [name, file] : entries) {
      ++checked;
      if (content_of(name.key, file)) continue;
      ++damaged;
      fmt::print("damaged: {}/{}\n", place, name);
      if (!removes || place != settings.cache_dir) continue;
      fs::remove(fs::path(place) / to_string(name));
      ++removed;
    }
  }
  fmt::print("{} entries checked, {} damaged{}{}\n", checked + refused, damaged,
             removes ? fmt::format(", {} removed", removed) : "",
             refused > 0 ? fmt::format(", {} not used", refused) : "");
  return damaged == removed && refused == 0 ? 0 : 1;
}

void prune_cache_to(std::optional<int> mebibytes, const Options& options) {
  const Settings settings = resolve(options);
  expect_trusted(settings.cache_dir);
  if (fs::exists(settings.cache_dir)) DiskCache(settings).expect_writable();
  const std::string before = cache_totals(settings.cache_dir);
  const bool has_limit = mebibytes || settings.cache_size != 0;
  prune_cache(settings.cache_dir,
              has_limit ? std::int64_t{mebibytes.value_or(settings.cache_size)} << 20 : INT64_MAX);
  fmt::print("{} had {}, and now has {}\n", settings.cache_dir, before,
             cache_totals(settings.cache_dir));
}

void pack_cache(const std::string& path, bool with_weights, const Options& options) {
  const Settings settings = resolve(options);
  const auto is_wanted = [&](const EntryName& it) {
    return with_weights || it.kind != EntryKind::weights;
  };
  expect_no_program_at(path);
  Bundle bundle;
  bool is_private = false;
  for (const std::string& place : places_of(settings)) {
    const auto [entries, refusals] = contents_of(place);
    // Packing an untrusted entry would hide where it came from, and skipping it would leave a gap.
    for (const auto& [name, reason] : refusals) {
      if (is_wanted(name)) fail("cannot pack '{}/{}': {}", place, name, reason);
    }
    for (const auto& [name, file] : entries) {
      if (!is_wanted(name)) continue;
      if (content_of(name.key, file)) {
        bundle.emplace(name, file);
        is_private |= has_private_weights(place, name);
      } else {
        fmt::print(stderr, "tilestitch: warning: left out the damaged {}/{}\n", place, name);
      }
    }
  }
  if (bundle.empty()) fail("the cache '{}' has nothing to pack", settings.cache_dir);
  write_bundle(path, bundle, is_private);
  fmt::print(stream_for_messages({path}), "{} has {}\n", path, totals_of(bundle));
}

void unpack_cache(const std::string& path, const Options& options) {
  const Settings settings = resolve(options);
  const Bundle bundle = read_bundle(path);
  std::vector<std::pair<EntryName, Bytes>> contents;
  std::int64_t bytes = 0;
  for (const auto& [name, file] : bundle) {
    const auto content = content_of(name.key, file);
    if (!content) fail("the bundle '{}' is damaged in {}, so nothing was unpacked", path, name);
    contents.emplace_back(name, *content);
    bytes += std::ssize(file.view);
  }
  const DiskCache cache(settings);
  cache.expect_writable();
  if (!cache.can_hold(bytes)) fail("the bundle's {} need a larger cache_size", size_text(bytes));
  share_packed_weights_like(path);
  Settings writable = settings;
  writable.cache_layers.clear();
  const DiskCache own(writable);
  for (const auto& [name, content] : contents) {
    const auto old = own.read(name.key, name.kind);
    if (old && level_of(name.kind, *old) > level_of(name.kind, content)) continue;
    if (!cache.write(name.key, name.kind, content.view))
      fail("the cache '{}' took only a part of the bundle", settings.cache_dir);
  }
  fmt::print("unpacked {} into {}\n", totals_of(bundle), settings.cache_dir);
}

}  // namespace tilestitch::tools
