#include "runtime/arena_layout.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/number.h"
#include "runtime/memory.h"

namespace tilestitch {

ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::size_t> by_birth(lifetimes.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::ranges::stable_sort(by_birth, {}, [&](std::size_t i) { return lifetimes[i].first_step; });

  ArenaLayout layout{std::vector<std::int64_t>(lifetimes.size()), 0};
  std::map<std::int64_t, Lifetime> live;  // By offset.
  for (const std::size_t i : by_birth) {
    Lifetime born = lifetimes[i];
    born.bytes = round_up(born.bytes, kAlignment);
    if (born.bytes <= 0) continue;
    std::erase_if(live,
                  [&](const auto& other) { return other.second.last_step < born.first_step; });
    // The lowest gap that fits keeps the arena, and so its footprint in the caches, small.
    std::int64_t offset = 0;
    for (const auto& [start, other] : live) {
      if (start - offset >= born.bytes) break;
      offset = start + other.bytes;
    }
    live.emplace(offset, born);
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, offset + born.bytes);
  }
  return layout;
}

}  // namespace tilestitch
