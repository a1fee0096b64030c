#pragma once

#include <cstdint>
#include <vector>

namespace tilestitch {

/// A temporary that is in use from one step to another, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;
};

struct ArenaLayout {
  std::vector<std::int64_t> offsets;  ///< One for each lifetime, aligned.
  std::int64_t bytes = 0;
};

/// Places the temporaries so that those in use at the same time do not overlap.
ArenaLayout lay_out_arena(const std::vector<Lifetime>& lifetimes);

}  // namespace tilestitch
