#include "runtime/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/check.h"
#include "base/number.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace {

GuardPages side_from_variable() {
  const char* given = std::getenv("TILESTITCH_GUARD_PAGES");
  const std::string_view text = given != nullptr ? given : "";
  if (text.empty()) return GuardPages::off;
  if (text != "before" && text != "after") {
    fail("TILESTITCH_GUARD_PAGES is '{}', but must be one of: before, after", text);
  }
  return text == "before" ? GuardPages::before : GuardPages::after;
}

std::atomic<GuardPages>& current_side() {
  static std::atomic<GuardPages> side{side_from_variable()};
  return side;
}

}  // namespace

GuardPages guard_pages() { return current_side(); }
void set_guard_pages(GuardPages side) { current_side() = side; }

std::shared_ptr<void> allocate_guarded(std::int64_t bytes) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t usable = round_up(bytes, page);
  const std::int64_t margin = 16 * page;  // A stray row lands farther off than a stray element.
  const std::int64_t length = usable + 2 * margin;
  void* mapping = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail<OutOfMemory>("out of memory: cannot map {} bytes", length);
  std::shared_ptr<void> owner(mapping, [length](void* start) { munmap(start, length); });
  char* first = static_cast<char*>(mapping) + margin;
  if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) {
    fail<OutOfMemory>("out of memory: cannot allocate {} bytes", bytes);
  }
  std::memset(first, 0xFF, usable);
  return {owner, guard_pages() == GuardPages::after ? first + usable - bytes : first};
}

}  // namespace tilestitch
