#include "runtime/arena_layout.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/number.h"
#include "runtime/memory.h"

namespace tilestitch {
namespace {

/// The parts of the arena that are free. The last one has no end.
class FreeList {
 public:
  /// The lowest gap that fits keeps the arena, and so its footprint in the caches, small.
  std::int64_t take(std::int64_t bytes) {
    const auto fits = [&](const auto& gap) { return gap.first - gap.second >= bytes; };
    const auto gap = std::ranges::find_if(starts_, fits);
    if (gap == starts_.end()) fail<OutOfMemory>("out of memory: cannot allocate {} bytes", bytes);
    const std::int64_t start = std::exchange(gap->second, gap->second + bytes);
    if (gap->second == gap->first) starts_.erase(gap);
    return start;
  }

  void free(std::int64_t start, std::int64_t end) {
    if (const auto below = starts_.extract(start)) start = below.mapped();
    const auto above = starts_.upper_bound(end);
    starts_[above != starts_.end() && above->second == end ? above->first : end] = start;
  }

 private:
  /// By their ends.
  std::map<std::int64_t, std::int64_t> starts_{{std::numeric_limits<std::int64_t>::max(), 0}};
};

}  // namespace

ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::size_t> by_birth(lifetimes.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::ranges::stable_sort(by_birth, {}, [&](std::size_t i) { return lifetimes[i].first_step; });

  ArenaLayout layout{std::vector<std::int64_t>(lifetimes.size()), 0};
  FreeList gaps;
  std::multimap<int, std::pair<std::int64_t, std::int64_t>> live;  // Ranges, by their last step.
  for (const std::size_t i : by_birth) {
    const std::int64_t bytes = round_up(lifetimes[i].bytes, kAlignment);
    if (bytes <= 0) continue;
    while (!live.empty() && live.begin()->first < lifetimes[i].first_step) {
      const auto [start, end] = live.extract(live.begin()).mapped();
      gaps.free(start, end);
    }
    const std::int64_t start = layout.offsets[i] = gaps.take(bytes);
    live.emplace(lifetimes[i].last_step, std::pair(start, start + bytes));
    layout.bytes = std::max(layout.bytes, start + bytes);
  }
  return layout;
}

}  // namespace tilestitch
