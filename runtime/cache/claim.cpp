#include "runtime/cache/claim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/backoff.h"
#include "base/interruption.h"

namespace tilestitch {
namespace {

/// Such a lock belongs to the open file and not to the process, so it parts threads too.
bool set_lock(int file, short type, off_t start, off_t length) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = start;
  range.l_len = length;
  return fcntl(file, F_OFD_SETLK, &range) == 0;
}

}  // namespace

Claim::Claim(const std::string& path, const Digest& key, std::chrono::milliseconds patience)
    : Claim() {  // So that the file is closed if the wait is interrupted.
  file_ = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file_ < 0) return;
  std::uint64_t bits = 0;
  std::memcpy(&bits, key.bytes.data(), sizeof bits);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const auto byte = static_cast<off_t>(bits >> 2);
  for (const Backoff backoff; !set_lock(file_, F_WRLCK, byte, 1); backoff.sleep()) {
    const bool is_taken = errno == EAGAIN || errno == EACCES;
    if (!is_taken || std::chrono::steady_clock::now() > deadline) return;
    poll_interruption();
  }
  is_held_ = true;
}

Claim::~Claim() {
  // Closing is not enough: a child that was forked meanwhile has the file open too.
  if (is_held_) set_lock(file_, F_UNLCK, 0, 0);
  if (file_ >= 0) close(file_);
}

}  // namespace tilestitch
