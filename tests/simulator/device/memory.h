// Global memory. Device addresses are no host addresses, and none is ever used twice.
#pragma once

#include "device/block_races.h"
#include "device/work.h"

namespace simulator {

enum class Origin : u8 { plain, pool, graph, module, pinned };

struct Allocation {
  u64 base = 0;
  size_t size = 0;
  Gpu* gpu = nullptr;  ///< Null for pinned memory, which every GPU reaches.
  Origin origin = Origin::plain;
  std::byte* data = nullptr;  ///< Null before and after its life in stream order.
  bool has_lived = false;
  bool is_released = false;  ///< The host has asked for it to be freed.
  WorkRef pending_free = nullptr;
  u64 admitted_work = 0;  ///< The last work that was found to precede the pending free.
  BlockHistory history = {};

  std::byte* at(u64 address) const { return data + (address - base); }
  bool holds(u64 address, size_t bytes) const {
    return bytes <= size && address - base <= size - bytes;
  }
};

/// Gives out an address. The memory behind it exists from `begin_life` to `end_life`.
Allocation& reserve(size_t size, Gpu* gpu, Origin origin);
Allocation& allocate_pinned(size_t size);
void begin_life(Allocation& allocation);
void end_life(Allocation& allocation);

/// The allocation that the address is in or, for device memory, near. Null if there is none.
Allocation* find_allocation(u64 address);

/// Fails unless the running work, on that GPU, may touch these bytes. A null GPU reaches all.
Allocation& reach(u64 address, size_t size, const Gpu* gpu);

inline std::byte* bytes_at(u64 address, size_t size, const Gpu* gpu) {
  return reach(address, size, gpu).at(address);
}

}  // namespace simulator
