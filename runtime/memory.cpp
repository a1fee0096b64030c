#include "runtime/memory.h"

#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "base/check.h"
#include "base/number.h"
#include "runtime/arena_pool.h"
#include "runtime/guard_pages.h"

namespace tilestitch {
namespace {

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;

ArenaPool& pool() {
  static auto* const instance = new ArenaPool;  // Never destroyed: calls may outlast main().
  return *instance;
}

/// `attempt` returns null when there is no memory.
template <class Attempt>
void* insist(std::int64_t bytes, const Attempt& attempt) {
  if (void* memory = attempt()) return memory;
  release_idle_arenas();
  if (void* memory = attempt()) return memory;
  fail<OutOfMemory>("out of memory: cannot allocate {} bytes", bytes);
}

/// Large blocks are mapped, since the heap would keep them from the system when they are freed.
Arena::Block new_block(std::int64_t bytes) {
  if (bytes < kHugePage) return {allocate(bytes), bytes};
  // Pages cost nothing until they are touched, and spare ones save a growing size from moving.
  const std::int64_t usable = round_up(bytes + bytes / 16, kHugePage);
  std::size_t length = usable + kHugePage;
  void* start = insist(bytes, [&] {
    void* it = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return it != MAP_FAILED ? it : nullptr;
  });
  const std::shared_ptr<void> mapping(start, [length](void* it) { munmap(it, length); });
  std::align(kHugePage, usable, start, length);
  madvise(start, usable, MADV_HUGEPAGE);
  return {{mapping, start}, usable};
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
  void* memory = insist(bytes, [&] {
    void* it = nullptr;
    const int error = posix_memalign(&it, huge ? kHugePage : kAlignment, bytes);
    return error == 0 ? it : nullptr;
  });
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);  // Only a hint, so failure does not matter.
  return {memory, [](void* block) { std::free(block); }};
}

Arena::Arena(std::int64_t bytes) {
  if (bytes == 0) return;
  is_pooled_ = guard_pages() == GuardPages::off;
  block_ = is_pooled_ ? pool().take(bytes) : Block{allocate(bytes), bytes};
  if (!block_.memory) block_ = new_block(bytes);
}

Arena::~Arena() {
  if (block_.memory && is_pooled_) pool().give_back(std::move(block_));
}

void release_idle_arenas() { pool().clear(); }

}  // namespace tilestitch
