#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/hash.h"

// The files of a cache: their names, and the checksum that each starts with.
namespace tilestitch {

enum class EntryKind : std::uint8_t { object, tuning, plan, weights, import };

std::string to_string(EntryKind kind);

struct EntryName {
  Digest key;
  EntryKind kind = EntryKind::object;

  auto operator<=>(const EntryName&) const = default;
};

/// "<key>.<kind>"
std::string to_string(const EntryName& name);
/// Nothing for any other name, and so for any path.
std::optional<EntryName> parse_entry_name(std::string_view text);

/// Entries that could stand in for each other are a family. Their keys start alike, so a listing
/// finds them all, and there is no index to keep right.
Digest member_key(const Digest& family, std::string_view member);
bool is_same_family(const Digest& a, const Digest& b);

/// The line before the content. Its length keeps the content aligned to a cache line.
std::string header_for(const Digest& key, std::string_view content);
/// Nothing if the file is damaged, or is another key's.
std::optional<Bytes> content_of(const Digest& key, const Bytes& file);

struct EntryFile {
  EntryName name;
  std::filesystem::path path;
  std::int64_t bytes = 0;
  std::filesystem::file_time_type used;
};

/// The most recently used first. A folder that cannot be read has none.
std::vector<EntryFile> list_entries(const std::string& folder);
/// Faster, as it asks nothing about the files.
std::vector<std::string> names_in(const std::string& folder);

}  // namespace tilestitch
