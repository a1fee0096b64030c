#include "runtime/eviction.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "base/hash.h"

namespace tilestitch {
namespace {

namespace fs = std::filesystem;

bool starts_with_key(const std::string& name) {
  constexpr std::size_t kDigits = 2 * sizeof(Digest);
  return name.find_first_not_of("0123456789abcdef") == kDigits && name[kDigits] == '.';
}

/// Other tools name files by hashes too.
bool is_entry(const fs::path& path) {
  const fs::path kind = path.extension();
  return starts_with_key(path.filename()) &&
         (kind == ".object" || kind == ".tuning" || kind == ".import");
}

bool is_draft(const fs::path& path) {
  return path.extension().string().starts_with(".draft-") && is_entry(path.stem());
}

}  // namespace

void prune_cache(const std::string& folder, std::int64_t most_bytes) {
  struct Entry {
    fs::file_time_type used;
    std::int64_t bytes;
    fs::path path;
  };
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::vector<Entry> entries;
  // Others may prune at the same time, so any file may vanish.
  std::error_code listing;
  std::error_code vanished;
  for (fs::directory_iterator it(folder, listing), end; !listing && it != end;
       it.increment(listing)) {
    const auto bytes = static_cast<std::int64_t>(it->file_size(vanished));
    if (vanished) continue;
    const auto used = it->last_write_time(vanished);
    if (is_entry(it->path())) entries.push_back({used, bytes, it->path()});
    if (is_draft(it->path()) && used < long_ago) fs::remove(it->path(), vanished);
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  for (const Entry& entry : entries) {
    most_bytes -= entry.bytes;
    if (most_bytes < 0) fs::remove(entry.path, vanished);
  }
}

void make_room(const std::string& folder, std::int64_t written_bytes, std::int64_t most_bytes) {
  struct Rooms {
    std::mutex mutex;
    std::map<std::string, std::int64_t> bytes_left;
  };
  static auto* const rooms = new Rooms;  // Never destroyed: calls may outlast main().
  const std::int64_t room = most_bytes / 8;
  {
    const std::scoped_lock lock(rooms->mutex);
    std::int64_t& left = rooms->bytes_left[folder];
    left = std::min(left, room) - written_bytes;
    if (left >= 0) return;
    left = room - written_bytes;
  }
  prune_cache(folder, most_bytes - room);
}

}  // namespace tilestitch
