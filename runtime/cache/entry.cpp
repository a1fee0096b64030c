#include "runtime/cache/entry.h"

#include <dirent.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tilestitch {
namespace {

constexpr int kEntryVersion = 1;
constexpr std::size_t kHeaderBytes = 64;
constexpr std::size_t kFamilyBytes = 12;
constexpr std::array<std::string_view, 5> kKinds{"object", "tuning", "plan", "weights", "import"};

}  // namespace

std::string to_string(EntryKind kind) {
  return std::string(kKinds.at(static_cast<std::size_t>(kind)));
}

std::string to_string(const EntryName& name) { return fmt::format("{}.{}", name.key, name.kind); }

std::optional<EntryName> parse_entry_name(std::string_view text) {
  const std::size_t dot = text.find('.');
  const auto kind = std::ranges::find(kKinds, text.substr(dot + 1)) - kKinds.begin();
  const auto key = parse_digest(text.substr(0, dot));
  if (!key || kind == kKinds.size()) return std::nullopt;
  return EntryName{*key, static_cast<EntryKind>(kind)};
}

Digest member_key(const Digest& family, std::string_view member) {
  Digest key = digest({member});
  std::copy_n(family.bytes.begin(), kFamilyBytes, key.bytes.begin());
  return key;
}

bool is_same_family(const Digest& a, const Digest& b) {
  return std::equal(a.bytes.begin(), a.bytes.begin() + kFamilyBytes, b.bytes.begin());
}

std::string header_for(const Digest& key, std::string_view content) {
  const Digest checksum = digest({to_string(key), content});
  return fmt::format("{:<{}}\n", fmt::format("tilestitch cache {} {}", kEntryVersion, checksum),
                     kHeaderBytes - 1);
}

std::optional<Bytes> content_of(const Digest& key, const Bytes& file) {
  if (file.view.size() < kHeaderBytes) return std::nullopt;
  Bytes content = file.part(kHeaderBytes);
  if (!file.view.starts_with(header_for(key, content.view))) return std::nullopt;
  return content;
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* it = readdir(listing)) names.emplace_back(it->d_name);
  closedir(listing);
  return names;
}

std::vector<EntryFile> list_entries(const std::string& folder) {
  namespace fs = std::filesystem;
  std::vector<EntryFile> entries;
  for (const std::string& text : names_in(folder)) {
    const auto name = parse_entry_name(text);
    if (!name) continue;
    const fs::path path = fs::path(folder) / text;
    std::error_code vanished;  // Others may prune at the same time.
    const auto bytes = static_cast<std::int64_t>(fs::file_size(path, vanished));
    if (!vanished) entries.push_back({*name, path, bytes, fs::last_write_time(path, vanished)});
  }
  std::ranges::sort(entries, std::greater{}, &EntryFile::used);
  return entries;
}

}  // namespace tilestitch
