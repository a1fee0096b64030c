#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/check.h"
#include "base/logging.h"
#include "runtime/eviction.h"

namespace tilestitch {
namespace {

constexpr int kFormatVersion = 1;

/// The checksum covers the key too, so an entry under another's name is caught as well.
std::string header_of(const Digest& key, std::string_view content) {
  return fmt::format("tilestitch cache {} {}\n", kFormatVersion, digest({to_string(key), content}));
}

std::string last_error() { return std::generic_category().message(errno); }

std::string path_of(const std::string& folder, const Digest& key, std::string_view kind) {
  return fmt::format("{}/{}.{}", folder, key, kind);
}

/// Why the folder cannot be trusted, if it cannot.
std::optional<std::string> fault_of(const std::string& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return last_error();
  const bool trusted_owner = status.st_uid == geteuid() || status.st_uid == 0;
  if (!trusted_owner || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return "other users can write to it, and its entries are machine code";
  }
  return std::nullopt;
}

/// Makes the folder if it is missing. Returns why it cannot be used, if it cannot.
std::optional<std::string> prepare(const std::string& folder) {
  if (folder.empty()) return "none of TILESTITCH_CACHE_DIR, XDG_CACHE_HOME and HOME is set";
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) chmod(folder.c_str(), S_IRWXU);
  return error ? error.message() : fault_of(folder);
}

std::optional<std::string> read_entry(const std::string& path, const Digest& key) {
  std::ifstream file(path, std::ios::binary);
  std::string header;
  if (!std::getline(file, header)) return std::nullopt;
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string content = std::move(rest).str();
  // A bad entry stays where it is: the rebuilt one replaces it, and a read error deletes nothing.
  if (header + "\n" != header_of(key, content)) return std::nullopt;
  return content;
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace

DiskCache::DiskCache(const Settings& settings)
    : folder_(settings.cache_dir), most_bytes_(std::int64_t{settings.cache_size} << 20) {
  if (const auto reason = prepare(folder_)) {
    warn(*reason);
    folder_.clear();
  }
  std::istringstream list(settings.cache_layers);
  for (std::string layer; std::getline(list, layer, ':');) {
    if (layer.empty()) continue;
    if (const auto reason = fault_of(layer)) {
      warn_once("layer " + layer,
                fmt::format("the cache layer '{}' is not used: {}", layer, *reason));
    } else {
      layers_.push_back(layer);
    }
  }
}

std::optional<std::string> DiskCache::read(const Digest& key, std::string_view kind) const {
  const std::string path = path_of(folder_, key, kind);
  if (auto content = folder_.empty() ? std::nullopt : read_entry(path, key)) {
    // Eviction goes by this time, as many file systems do not note reads.
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return content;
  }
  for (const std::string& layer : layers_) {
    if (auto content = read_entry(path_of(layer, key, kind), key)) return content;
  }
  return std::nullopt;
}

void DiskCache::write(const Digest& key, std::string_view kind, std::string_view content) const {
  if (folder_.empty()) return;
  const std::string path = path_of(folder_, key, kind);
  const std::string header = header_of(key, content);
  if (most_bytes_ != 0) make_room(folder_, std::ssize(header) + std::ssize(content), most_bytes_);
  std::string draft = path + ".draft-XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) {
    warn(last_error());
    return;
  }
  // No fsync: if a power cut tears the entry, its checksum says so.
  const bool written = write_all(file, header) && write_all(file, content);
  if (close(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  warn(last_error());
  unlink(draft.c_str());
}

Claim DiskCache::claim(const Digest& key) const {
  if (folder_.empty()) return {};
  return {folder_ + "/claims", key, std::chrono::minutes(1)};
}

void DiskCache::warn(std::string_view reason) const {
  warn_once("cache " + folder_,
            fmt::format("kernels are not saved in the cache '{}': {}", folder_, reason));
}

}  // namespace tilestitch
