#include "device/memory.h"

#include <deque>
#include <map>
#include <new>

namespace simulator {
namespace {

// An address is the tag, which no host address has, then the allocation's number, then an offset.
// The offset starts far from 0, so that an access before the start still names the allocation,
// and is aligned no better than the driver promises.
constexpr u64 kDeviceTag = u64{1} << 62;
constexpr int kOffsetBits = 35;
constexpr u64 kFirstOffset = (u64{1} << 33) + 256;
constexpr std::align_val_t kAlignment{256};

struct Heap {
  std::deque<Allocation> allocations;
  std::map<u64, Allocation*, std::greater<>> pinned;
};

Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

}  // namespace

Allocation& reserve(size_t size, Gpu* gpu, Origin origin) {
  const u64 base = kDeviceTag + (heap().allocations.size() << kOffsetBits) + kFirstOffset;
  return heap().allocations.emplace_back(
      Allocation{.base = base, .size = size, .gpu = gpu, .origin = origin});
}

Allocation& allocate_pinned(size_t size) {
  Allocation& allocation = reserve(size, nullptr, Origin::pinned);
  begin_life(allocation);
  allocation.base = reinterpret_cast<u64>(allocation.data);
  heap().pinned[allocation.base] = &allocation;
  return allocation;
}

void begin_life(Allocation& allocation) {
  if (allocation.data) fail(CUDA_ERROR_INVALID_VALUE, "a graph allocates what it has not freed");
  allocation.data = static_cast<std::byte*>(::operator new(allocation.size, kAlignment));
  allocation.has_lived = true;
  poison(allocation.data, allocation.size);
}

void end_life(Allocation& allocation) {
  if (allocation.origin == Origin::pinned) heap().pinned.erase(allocation.base);
  ::operator delete(allocation.data, kAlignment);
  allocation.data = nullptr;
  allocation.pending_free = nullptr;
  allocation.history = {};
}

Allocation* find_allocation(u64 address) {
  Heap& all = heap();
  const u64 number = (address - kDeviceTag) >> kOffsetBits;
  if (number < all.allocations.size()) return &all.allocations[number];
  const auto below = all.pinned.lower_bound(address);
  return below != all.pinned.end() && below->second->holds(address, 1) ? below->second : nullptr;
}

Allocation& reach(u64 address, size_t size, const Gpu* gpu) {
  constexpr CUresult kCode = CUDA_ERROR_ILLEGAL_ADDRESS;
  Allocation* found = find_allocation(address);
  if (!found) fail(kCode, "the address ", hex(address), " is neither device nor pinned memory");
  if (!found->holds(address, size)) {
    fail(kCode, "out of bounds: ", size, " bytes at offset ", i64(address - found->base),
         " of an allocation of ", found->size);
  }
  if (!found->data) {
    fail(kCode, found->has_lived ? "use after free" : "use before the stream-ordered allocation",
         " of ", found->size, " bytes");
  }
  if (gpu && found->gpu && gpu != found->gpu) {
    fail(kCode, "GPU ", gpu->ordinal, " touches the memory of GPU ", found->gpu->ordinal);
  }
  const Work* work = running_work();
  if (found->pending_free && work && found->admitted_work != work->serial) {
    if (!precedes(*work, found->pending_free)) {
      fail(kCode, "use after free: nothing orders this before the free of ", found->size, " bytes");
    }
    found->admitted_work = work->serial;
  }
  return *found;
}

}  // namespace simulator
