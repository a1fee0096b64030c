#include "base/atomic_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <tuple>
#include <utility>

#include "base/check.h"
#include "base/interruption.h"

namespace tilestitch {
namespace {

namespace fs = std::filesystem;

bool is_own_descriptor(const fs::path& path) {
  std::error_code unknown;
  return fs::equivalent(path.parent_path(), "/proc/self/fd", unknown) &&
         fs::is_symlink(path, unknown);
}

/// The file's own name may leave no room for the mark.
std::string draft_path(const std::string& path) {
  const std::string mark = fmt::format("{}{:08x}", AtomicFile::kMark, std::random_device()());
  return path.substr(0, path.rfind('/') + 1 + NAME_MAX - mark.size()) + mark;
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written > 0) bytes.remove_prefix(written);
    if (written >= 0) continue;
    if (errno != EINTR) return false;
    poll_interruption();
  }
  return true;
}

/// With an access list, a mode's group bits mean something else, so the two go together.
void copy_permissions(const std::string& from, mode_t mode, int to) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), kAccessList, list.data(), list.size());
  size > 0 ? fsetxattr(to, kAccessList, list.data(), size, 0) : fremovexattr(to, kAccessList);
  fchmod(to, mode & ACCESSPERMS);
}

}  // namespace

std::string link_target(const std::string& path) {
  constexpr int kMostLinks = 40;  // The kernel's limit, so it reports a loop.
  fs::path target = path;
  for (int links = 0; links < kMostLinks && !is_own_descriptor(target); ++links) {
    std::error_code no_link;
    const fs::path next = fs::read_symlink(target, no_link);
    if (no_link) break;
    target = target.parent_path() / next;
  }
  return target;
}

bool is_stream(const std::string& path) {
  std::error_code unknown;
  return fs::is_other(path, unknown) || is_own_descriptor(link_target(path));
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code unknown;
  if (fs::exists(a, unknown)) return fs::is_regular_file(a) && fs::equivalent(a, b, unknown);
  const auto place_of = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(link_target(path), unknown), unknown);
  };
  return !place_of(a).empty() && place_of(a) == place_of(b);
}

AtomicFile::AtomicFile(std::string path, Kind kind, mode_t mode)
    : path_(std::move(path)),
      target_(kind == Kind::cache_entry ? path_ : link_target(path_)),
      kind_(kind) {
  struct stat old{};
  if (kind == Kind::cache_entry || stat(path_.c_str(), &old) != 0) {
    expect(kind == Kind::cache_entry || errno == ENOENT);
    open_temporary(mode);
  } else if (S_ISREG(old.st_mode) && !is_own_descriptor(target_)) {
    open_successor(old);
  } else {
    open_stream();
  }
  expect(file_.is_open());
}

AtomicFile::~AtomicFile() { discard_temporary(); }

void AtomicFile::open_stream() {
  method_ = Method::stream;
  if (is_own_descriptor(target_)) {
    // Opening it anew would lose its position, and `>> log` with it.
    std::fflush(stdout);
    file_ = Descriptor(fcntl(std::stoi(fs::path(target_).filename()), F_DUPFD_CLOEXEC, 0));
    return;
  }
  for (errno = EINTR; !file_.is_open() && errno == EINTR;) {
    poll_interruption();  // A pipe waits for its reader.
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  }
}

void AtomicFile::open_temporary(mode_t mode) {
  const std::string aside = draft_path(target_);
  file_ = Descriptor(open(aside.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file_.is_open()) temporary_ = aside;
}

void AtomicFile::open_successor(const struct stat& old) {
  expect(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0);
  open_temporary(kPrivate);
  if (kind_ == Kind::mapped) expect(file_.is_open());
  const bool keeps_group = fchown(file_.number(), -1, old.st_gid) == 0;
  copy_permissions(path_, keeps_group ? old.st_mode : old.st_mode & ~S_IRWXG, file_.number());
  const bool keeps_owner = fchown(file_.number(), old.st_uid, -1) == 0;
  if (kind_ == Kind::mapped || (keeps_group && keeps_owner && old.st_nlink == 1)) return;
  discard_temporary();
  method_ = Method::overwrite;
  file_ = Descriptor(memfd_create("draft", MFD_CLOEXEC));
}

void AtomicFile::discard_temporary() {
  if (!temporary_.empty()) unlink(std::exchange(temporary_, "").c_str());
}

void AtomicFile::write(std::string_view bytes) {
  size_ += bytes.size();
  expect(write_all(file_.number(), bytes));
}

void AtomicFile::flush() const {
  if (method_ == Method::rename && kind_ != Kind::cache_entry) expect(fsync(file_.number()) == 0);
}

void AtomicFile::publish() {
  flush();
  if (method_ == Method::stream) return;
  if (method_ == Method::overwrite) return overwrite();
  if (std::rename(temporary_.c_str(), target_.c_str()) == 0) return temporary_.clear();
  expect(errno == EBUSY &&
         kind_ == Kind::document);  // A container may have mounted just this file.
  overwrite();
}

void AtomicFile::overwrite() const {
  const std::optional<Bytes> content = load_open_file(file_, size_);
  const Descriptor old(open(path_.c_str(), O_RDWR | O_CLOEXEC));  // posix_fallocate() may read.
  struct stat status{};
  expect(content && old.is_open() && fstat(old.number(), &status) == 0);
  // Room comes first, so that a full disk leaves the old content whole.
  const auto size = static_cast<off_t>(size_);
  if (const int error = size > 0 ? posix_fallocate(old.number(), 0, size) : 0; error != 0) {
    std::ignore = ftruncate(old.number(), status.st_size);
    fail("cannot write '{}': {}", path_, std::generic_category().message(error));
  }
  expect(content && write_all(old.number(), content->view) && ftruncate(old.number(), size) == 0 &&
         fsync(old.number()) == 0);
}

void AtomicFile::expect(bool succeeded) const {
  if (!succeeded) fail("cannot write '{}': {}", path_, last_error());
}

void save_file(const std::string& path, std::string_view bytes) {
  AtomicFile draft(path);
  draft.write(bytes);
  draft.publish();
}

}  // namespace tilestitch
