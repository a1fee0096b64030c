#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/check.h"

namespace tilestitch {
namespace {

constexpr std::size_t kFewestBytesToMap = 1 << 16;
constexpr std::align_val_t kCacheLine{64};

struct Unmap {
  std::size_t size;

  void operator()(void* start) const { munmap(start, size); }
};

}  // namespace

std::string last_error() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Descriptor open_to_read(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe would block.
}

std::optional<Bytes> load_open_file(const Descriptor& file, std::size_t size) {
  if (size >= kFewestBytesToMap) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (start == MAP_FAILED) return std::nullopt;
    return Bytes{{static_cast<char*>(start), size}, {start, Unmap{size}}};
  }
  const std::shared_ptr<void> owner(operator new(size, kCacheLine),
                                    [](void* block) { operator delete(block, kCacheLine); });
  auto* start = static_cast<char*>(owner.get());
  std::size_t done = 0;
  for (ssize_t got = 1; got != 0 && done < size; done += std::max<ssize_t>(got, 0)) {
    got = pread(file.number(), start + done, size - done, static_cast<off_t>(done));
    if (got < 0 && errno != EINTR) return std::nullopt;
  }
  return Bytes{{start, done}, owner};
}

void release_pages(const Bytes& bytes) {
  if (std::get_deleter<Unmap>(bytes.owner) == nullptr) return;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.view.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.view.data()) - lead, lead + bytes.view.size(), MADV_DONTNEED);
}

Bytes load_file(const std::string& path) {
  const auto refuse = [&](const std::string& cause) { fail("cannot read '{}': {}", path, cause); };
  const Descriptor file = open_to_read(path);
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) refuse(last_error());
  if (S_ISDIR(status.st_mode)) refuse("it is a folder, so name a file in it");
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file, so save its content to one");
  auto bytes = load_open_file(file, status.st_size);
  if (!bytes) fail("cannot read '{}': {}", path, last_error());
  return *std::move(bytes);
}

}  // namespace tilestitch
