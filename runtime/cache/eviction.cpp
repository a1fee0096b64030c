#include "runtime/cache/eviction.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>

#include "base/atomic_file.h"
#include "base/locks.h"
#include "runtime/cache/entry.h"

namespace tilestitch {
namespace {

namespace fs = std::filesystem;

void remove_old_drafts(const std::string& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code vanished;
  for (const std::string& name : names_in(folder)) {
    const std::size_t mark = name.find(AtomicFile::kMark);
    if (mark == std::string::npos || !parse_entry_name(name.substr(0, mark))) continue;
    const fs::path path = fs::path(folder) / name;
    if (fs::last_write_time(path, vanished) < long_ago) fs::remove(path, vanished);
  }
}

}  // namespace

void prune_cache(const std::string& folder, std::int64_t most_bytes) {
  remove_old_drafts(folder);
  std::error_code vanished;
  for (const EntryFile& entry : list_entries(folder)) {
    most_bytes -= entry.bytes;
    if (most_bytes < 0) fs::remove(entry.path, vanished);
  }
}

void make_room(const std::string& folder, std::int64_t written_bytes, std::int64_t most_bytes) {
  struct FreeSpace {
    Mutex mutex;
    std::map<std::string, std::int64_t> bytes_left;
  };
  static auto* const rooms = new FreeSpace;  // Never destroyed: calls may outlast main().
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
