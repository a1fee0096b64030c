#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "base/check.h"
#include "base/locks.h"
#include "runtime/guard_pages.h"

namespace tilestitch {
namespace {

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;

struct Pool {
  Mutex mutex;
  std::vector<Arena::Block> idle;
};

Pool& pool() {
  static auto* const instance = new Pool;  // Never destroyed: calls may outlast main().
  return *instance;
}

}  // namespace

std::shared_ptr<void> allocate(std::int64_t bytes) {
  struct Small {
    Small() {}  // NOLINT: the bytes stay uninitialised.
    std::array<char, 1024 - 32> bytes;
  };
  if (guard_pages() != GuardPages::off) return allocate_guarded(bytes);
  // An aligned allocation would be most of the cost of a small call.
  if (bytes + kAlignment <= std::int64_t{sizeof(Small)}) {
    const auto block = std::make_shared<Small>();
    void* start = block->bytes.data();
    std::size_t room = block->bytes.size();
    return {block, std::align(kAlignment, bytes, start, room)};
  }
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, std::max(bytes, kAlignment)) != 0) {
    fail<Error>("out of memory: cannot allocate {} bytes", bytes);
  }
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);  // Only a hint, so failure does not matter.
  return {memory, [](void* block) { std::free(block); }};
}

Arena::Arena(std::int64_t bytes) {
  if (bytes == 0) return;
  if (guard_pages() == GuardPages::off) {
    const std::scoped_lock lock(pool().mutex);
    if (!pool().idle.empty()) {
      block_ = std::move(pool().idle.back());
      pool().idle.pop_back();
    }
  }
  // Replacing a block that is too small keeps the pool at one block for each concurrent call.
  if (block_.bytes < bytes) {
    block_ = {};
    block_ = {allocate(bytes), bytes};
  }
}

Arena::~Arena() {
  if (!block_.memory || guard_pages() != GuardPages::off) return;
  const std::scoped_lock lock(pool().mutex);
  pool().idle.push_back(std::move(block_));
}

}  // namespace tilestitch
