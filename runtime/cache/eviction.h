#pragma once

#include <cstdint>
#include <string>

namespace tilestitch {

/// Removes a cache folder's least recently used entries until the rest take at most `most_bytes`,
/// and the drafts that killed writers have left. It touches no file of any other name.
void prune_cache(const std::string& folder, std::int64_t most_bytes);

/// Keeps the folder within `most_bytes`, ahead of a write. Listing it is slow, so a process prunes
/// at its first write, and then whenever it has used up the room that this made.
void make_room(const std::string& folder, std::int64_t written_bytes, std::int64_t most_bytes);

}  // namespace tilestitch
