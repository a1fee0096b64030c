#include "runtime/cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <set>

#include "base/atomic_file.h"
#include "base/check.h"
#include "base/logging.h"
#include "runtime/cache/eviction.h"
#include "runtime/cache/trust.h"

namespace tilestitch {
namespace {

std::string path_of(const std::string& folder, const EntryName& name) {
  return fmt::format("{}/{}", folder, name);
}

/// Makes the folder if it is missing. Returns why it cannot be used, if it cannot.
std::optional<std::string> prepare(std::string folder) {
  if (folder.empty()) return "set TILESTITCH_CACHE_DIR, HOME or an absolute XDG_CACHE_HOME";
  while (folder.size() > 1 && folder.back() == '/') folder.pop_back();
  std::error_code ignored;  // mkdir() reports it.
  std::filesystem::create_directories(std::filesystem::path(folder).parent_path(), ignored);
  // Private from its first moment, or a racing process could find it open to others.
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return last_error();
  return reason_to_distrust(folder + "/");
}

std::string entry_refusal(const std::string& path, const std::string& reason) {
  return fmt::format("cache entries such as '{}' are not used: {}", path, reason);
}

}  // namespace

std::vector<std::string> layers_of(const Settings& settings) {
  std::vector<std::string> paths;
  for (const std::string_view path : split(settings.cache_layers, ':')) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

DiskCache::DiskCache(const Settings& settings)
    : folder_(settings.cache_dir),
      refusal_(prepare(folder_)),
      most_bytes_(std::int64_t{settings.cache_size} << 20),
      log_(settings.log) {
  if (refusal_) {
    leave_out("cache " + folder_,
              fmt::format("work is not saved in the cache '{}', or read from it: {}", folder_,
                          *refusal_));
  } else {
    layers_.push_back({folder_});
  }
  for (const std::string& path : layers_of(settings)) add_layer(path);
}

void DiskCache::add_layer(const std::string& path) {
  try {
    if (const auto reason = reason_to_distrust(path)) fail("{}", *reason);
    layers_.push_back(std::filesystem::is_directory(path) ? Layer{.folder = path}
                                                          : Layer{.bundle = shared_bundle(path)});
  } catch (const std::runtime_error& error) {
    leave_out("layer " + path,
              fmt::format("the cache layer '{}' is not used: {}", path, error.what()));
  }
}

void DiskCache::leave_out(const std::string& topic, std::string message) {
  warn_once(topic, left_out_.emplace_back(std::move(message)), log_);
}

std::optional<Bytes> DiskCache::read(const Digest& key, EntryKind kind) const {
  const EntryName name{key, kind};
  for (const auto& [folder, bundle] : layers_) {
    std::optional<Bytes> file;
    if (!folder.empty()) {
      const std::string path = path_of(folder, name);
      const auto [bytes, refusal] = load_if_trusted(path);
      if (refusal) warn_once("entries " + folder, entry_refusal(path, *refusal), log_);
      file = bytes;
    }
    if (bundle->contains(name)) file = bundle->at(name);
    // A bad entry stays where it is: the rebuilt one replaces it, and a read error deletes nothing.
    auto content = file ? content_of(key, *file) : std::nullopt;
    if (!content) continue;
    // Eviction goes by this time, as many file systems do not note reads.
    if (folder == folder_) utimensat(AT_FDCWD, path_of(folder, name).c_str(), nullptr, 0);
    return content;
  }
  return std::nullopt;
}

std::vector<Bytes> DiskCache::read_family(const Digest& family, EntryKind kind) const {
  std::set<Digest> keys;
  const auto consider = [&](const std::optional<EntryName>& name) {
    if (name && name->kind == kind && is_same_family(name->key, family)) keys.insert(name->key);
  };
  const std::string start = to_string(family).substr(0, 8);
  for (const auto& [folder, bundle] : layers_) {
    for (const auto& [name, file] : *bundle) consider(name);
    for (const std::string& name : names_in(folder)) {
      if (name.starts_with(start)) consider(parse_entry_name(name));
    }
  }
  std::vector<Bytes> members;
  for (const Digest& key : keys) {
    if (auto content = read(key, kind)) members.push_back(*std::move(content));
  }
  return members;
}

bool DiskCache::write(const Digest& key, EntryKind kind, std::string_view content) const {
  if (refusal_) return false;
  const std::string header = header_for(key, content);
  if (most_bytes_ != 0) make_room(folder_, std::ssize(header) + std::ssize(content), most_bytes_);
  try {
    // The folder's own mode says who may read its code.
    AtomicFile out(
        path_of(folder_, {key, kind}), AtomicFile::Kind::cache_entry,
        kind == EntryKind::weights ? mode_of_packed_weights() : AtomicFile::kReadableByAll);
    out.write(header);
    out.write(content);
    out.publish();
    return true;
  } catch (const UserError& error) {
    warn(error.what());
    return false;
  }
}

Claim DiskCache::claim(const Digest& key) const {
  if (refusal_) return {};
  return {folder_ + "/claims", key, std::chrono::minutes(1)};
}

bool DiskCache::can_hold(std::int64_t bytes) const {
  return most_bytes_ == 0 || bytes <= most_bytes_ / 4 * 3;
}

void DiskCache::expect_writable() const {
  if (refusal_ || access(folder_.c_str(), W_OK) != 0) {
    fail("the cache '{}' cannot be written: {}", folder_, refusal_.value_or(last_error()));
  }
}

void DiskCache::warn(std::string_view reason) const {
  warn_once("cache " + folder_,
            fmt::format("work is not saved in the cache '{}': {}", folder_, reason), log_);
}

std::string DiskCache::note_on_unread() const {
  std::vector<std::string> notes = left_out_;
  for (const Layer& layer : layers_) {
    for (const EntryFile& entry : list_entries(layer.folder)) {
      const auto refusal = load_if_trusted(entry.path).refusal;
      if (!refusal) continue;
      notes.push_back(entry_refusal(entry.path, *refusal));
      break;
    }
  }
  return join(notes, "", [](const std::string& it) { return "\nNote that " + it; });
}

}  // namespace tilestitch
