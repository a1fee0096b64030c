#include "runtime/cache/bundle.h"

#include <sys/stat.h>

#include <sstream>
#include <tuple>

#include "base/atomic_file.h"
#include "base/check.h"
#include "base/file_formats.h"
#include "base/locks.h"
#include "base/number.h"

namespace tilestitch {
namespace {

constexpr int kBundleVersion = 1;
constexpr std::string_view kTitle = "tilestitch bundle";
/// Lines are this long and entries are padded to it, so that weights can be used where they lie.
constexpr std::int64_t kBlock = 64;

std::string line_of(std::string_view text) { return fmt::format("{:<{}}\n", text, kBlock - 1); }

}  // namespace

Bundle read_bundle(const std::string& path) {
  const Bytes file = load_file(path);
  if (!file.view.starts_with(kTitle)) {
    refuse_other_format(path, file.view, FileFormat::bundle);
    fail("'{}' is not a bundle", path);
  }
  const auto size = std::ssize(file.view);
  const auto line_at = [&](std::int64_t start) {
    if (start + kBlock > size) fail("the bundle '{}' is cut short", path);
    return std::istringstream(std::string(file.view.substr(start, kBlock)));
  };
  std::string word;
  int version = 0;
  std::int64_t count = -1;
  line_at(0) >> word >> word >> version >> count;
  if (version != kBundleVersion) {
    fail("the bundle '{}' has format version {}, but this release reads only {}", path, version,
         kBundleVersion);
  }
  Bundle entries;
  std::int64_t at = kBlock;
  for (; count > 0; --count) {
    std::int64_t bytes = -1;
    line_at(at) >> word >> bytes;
    const auto name = parse_entry_name(word);
    if (!name || bytes < 0) fail("the bundle '{}' has no cache entry's name at byte {}", path, at);
    at += kBlock;
    if (bytes > size - at) fail("the bundle '{}' is cut short", path);
    entries[*name] = file.part(at, bytes);
    at += round_up(bytes, kBlock);
  }
  if (count != 0 || at < size) fail("the bundle '{}' has the wrong count of entries", path);
  return entries;
}

std::shared_ptr<const Bundle> shared_bundle(const std::string& path) {
  struct Held {
    Mutex mutex;
    std::map<std::tuple<dev_t, ino_t, off_t, time_t, long>, std::weak_ptr<const Bundle>> bundles;
  };
  static auto* const held = new Held;  // Never destroyed: calls may outlast main().
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) fail("cannot read '{}': {}", path, last_error());
  const std::tuple version(file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
                           file.st_ctim.tv_nsec);
  std::unique_lock lock(held->mutex);
  std::erase_if(held->bundles, [](const auto& it) { return it.second.expired(); });
  if (auto bundle = held->bundles[version].lock()) return bundle;
  lock.unlock();
  auto bundle = std::make_shared<const Bundle>(read_bundle(path));
  lock.lock();
  held->bundles[version] = bundle;
  return bundle;
}

void write_bundle(const std::string& path, const Bundle& entries, bool is_private) {
  AtomicFile out(path, AtomicFile::Kind::mapped,
                 is_private ? AtomicFile::kPrivate : AtomicFile::kReadableByAll);
  out.write(line_of(fmt::format("{} {} {}", kTitle, kBundleVersion, entries.size())));
  for (const auto& [name, file] : entries) {
    const auto bytes = std::ssize(file.view);
    out.write(line_of(fmt::format("{} {}", name, bytes)));
    out.write(file.view);
    out.write(std::string(round_up(bytes, kBlock) - bytes, '\0'));
  }
  out.publish();
}

}  // namespace tilestitch
