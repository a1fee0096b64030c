#include "runtime/cache/trust.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/atomic_file.h"
#include "base/text.h"

namespace tilestitch {
namespace {

std::atomic<mode_t> weights_mode{AtomicFile::kPrivate};

std::optional<std::string> who_else_can_write(const struct stat& status) {
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return "other users can write to it, and entries are machine code; "
           "if you trust it, run `chmod -R go-w` on the cache";
  }
  if (status.st_uid == geteuid() || status.st_uid == 0) return std::nullopt;
  return fmt::format(
      "it belongs to user {}, and entries are machine code; "
      "if you trust it, `chown -R` the cache to root or to user {}",
      status.st_uid, geteuid());
}

std::string why_unreadable() {
  const bool is_denied = errno == EACCES;
  return last_error() + (is_denied ? "; its owner can share the cache with `chmod -R a+rX`" : "");
}

}  // namespace

std::optional<std::string> reason_to_distrust(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return why_unreadable();
  if (auto reason = who_else_can_write(status)) return reason;
  const int needs = S_ISDIR(status.st_mode) ? R_OK | X_OK : R_OK;
  if (faccessat(AT_FDCWD, path.c_str(), needs, AT_EACCESS) != 0) return why_unreadable();
  return std::nullopt;
}

Inspected load_if_trusted(const std::string& path) {
  const Descriptor file = open_to_read(path);
  struct stat status{};
  if (!file.is_open() && (errno == ENOENT || errno == ESTALE)) return {};
  if (!file.is_open() || fstat(file.number(), &status) != 0) return {.refusal = why_unreadable()};
  if (!S_ISREG(status.st_mode)) return {.refusal = "it is not a regular file"};
  if (auto reason = who_else_can_write(status)) return {.refusal = reason};
  if (auto bytes = load_open_file(file, status.st_size)) return {.bytes = bytes};
  return {.refusal = last_error()};
}

void share_packed_weights_like(const std::string& source) {
  struct stat status{};
  const bool is_public = stat(source.c_str(), &status) == 0 && (status.st_mode & S_IROTH) != 0;
  weights_mode = is_public ? AtomicFile::kReadableByAll : AtomicFile::kPrivate;
}

mode_t mode_of_packed_weights() { return weights_mode; }

}  // namespace tilestitch
