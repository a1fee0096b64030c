#include "runtime/disk_cache.h"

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

namespace tilestitch {
namespace {

constexpr int kFormatVersion = 1;

/// The checksum covers the key too, so an entry under another's name is caught as well.
std::string header_of(const Digest& key, std::string_view content) {
  return fmt::format("tilestitch cache {} {}\n", kFormatVersion, digest({to_string(key), content}));
}

std::string last_error() { return std::generic_category().message(errno); }

/// Makes the folder if it is missing. Returns why it cannot be used, if it cannot.
std::optional<std::string> prepare(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) chmod(folder.c_str(), S_IRWXU);
  if (error) return error.message();
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return last_error();
  const bool trusted_owner = status.st_uid == geteuid() || status.st_uid == 0;
  if (!trusted_owner || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return "other users can write to it, and its entries are machine code";
  }
  return std::nullopt;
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

DiskCache::DiskCache(std::string folder) : folder_(std::move(folder)) {
  const auto reason = folder_.empty()
                          ? "none of TILESTITCH_CACHE_DIR, XDG_CACHE_HOME and HOME is set"
                          : prepare(folder_);
  if (!reason) return;
  warn(*reason);
  folder_.clear();
}

std::optional<std::string> DiskCache::read(const Digest& key, std::string_view kind) const {
  if (folder_.empty()) return std::nullopt;
  std::ifstream file(path_of(key, kind), std::ios::binary);
  std::string header;
  if (!std::getline(file, header)) return std::nullopt;
  std::ostringstream rest;
  rest << file.rdbuf();
  std::string content = std::move(rest).str();
  // A bad entry stays where it is: the rebuilt one replaces it, and a read error deletes nothing.
  if (header + "\n" != header_of(key, content)) return std::nullopt;
  return content;
}

void DiskCache::write(const Digest& key, std::string_view kind, std::string_view content) const {
  if (folder_.empty()) return;
  const std::string path = path_of(key, kind);
  std::string draft = path + ".draft-XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) {
    warn(last_error());
    return;
  }
  // No fsync: if a power cut tears the entry, its checksum says so.
  const bool written = write_all(file, header_of(key, content)) && write_all(file, content);
  if (close(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  warn(last_error());
  unlink(draft.c_str());
}

std::string DiskCache::path_of(const Digest& key, std::string_view kind) const {
  return fmt::format("{}/{}.{}", folder_, key, kind);
}

void DiskCache::warn(std::string_view reason) const {
  warn_once("cache " + folder_,
            fmt::format("kernels are not saved in the cache '{}': {}", folder_, reason));
}

}  // namespace tilestitch
