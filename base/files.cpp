#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/check.h"

namespace tilestitch {
namespace {

constexpr std::size_t kFewestBytesToMap = 1 << 16;
constexpr std::align_val_t kCacheLine{64};

std::optional<Bytes> read_open(int file, std::size_t size) {
  if (size >= kFewestBytesToMap) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (start == MAP_FAILED) return std::nullopt;
    return Bytes{{static_cast<char*>(start), size},
                 {start, [size](void* mapped) { munmap(mapped, size); }}};
  }
  const std::shared_ptr<void> owner(operator new(size, kCacheLine),
                                    [](void* block) { operator delete(block, kCacheLine); });
  auto* start = static_cast<char*>(owner.get());
  std::size_t done = 0;
  for (ssize_t got = 1; got != 0 && done < size; done += std::max<ssize_t>(got, 0)) {
    got = read(file, start + done, size - done);
    if (got < 0 && errno != EINTR) return std::nullopt;
  }
  return Bytes{{start, done}, owner};
}

std::optional<Bytes> load_or_explain(const std::string& path, std::string& cause) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A pipe would block.
  struct stat status{};
  const bool is_known = file >= 0 && fstat(file, &status) == 0;
  const bool is_plain = is_known && S_ISREG(status.st_mode);
  auto bytes = is_plain ? read_open(file, status.st_size) : std::nullopt;
  if (!bytes) cause = is_known && !is_plain ? "it is not a regular file" : last_error();
  if (file >= 0) close(file);
  return bytes;
}

/// The file's own name may leave no room for the mark.
std::string draft_path(const std::string& path) {
  const std::string mark = fmt::format("{}{:08x}", Draft::kMark, std::random_device()());
  return path.substr(0, path.rfind('/') + 1 + NAME_MAX - mark.size()) + mark;
}

}  // namespace

std::string last_error() { return std::generic_category().message(errno); }

Bytes load_file(const std::string& path) {
  std::string cause;
  auto bytes = load_or_explain(path, cause);
  if (!bytes) fail("cannot read '{}': {}", path, cause);
  return *std::move(bytes);
}

std::optional<Bytes> try_load_file(const std::string& path) {
  std::string cause;
  return load_or_explain(path, cause);
}

Draft::Draft(std::string path, Kind kind)
    : path_(std::move(path)),
      aside_(draft_path(path_)),
      kind_(kind),
      file_(open(aside_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                 kind == Kind::document ? 0644 : 0600)) {
  if (file_ < 0) give_up();
}

Draft::~Draft() {
  if (file_ >= 0) close(file_);
  if (!aside_.empty()) unlink(aside_.c_str());
}

void Draft::write(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) give_up();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void Draft::publish() {
  if (kind_ == Kind::document && fsync(file_) != 0) give_up();
  if (close(std::exchange(file_, -1)) != 0) give_up();
  if (std::rename(aside_.c_str(), path_.c_str()) != 0) give_up();
  aside_.clear();
}

void Draft::give_up() const { fail("cannot write '{}': {}", path_, last_error()); }

void save_file(const std::string& path, std::string_view bytes) {
  Draft draft(path);
  draft.write(bytes);
  draft.publish();
}

}  // namespace tilestitch
