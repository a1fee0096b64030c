#pragma once

#include <cstdint>
#include <memory>

#include "tilestitch/error.h"

namespace tilestitch {

/// A cache line, which is also the widest vector.
constexpr std::int64_t kAlignment = 64;

/// Of the host or of a GPU.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Aligned memory, on huge pages where that pays. Throws OutOfMemory when there is none.
std::shared_ptr<void> allocate(std::int64_t bytes);

/// The working memory of one call. It comes from a pool that all programs share, so steady-state
/// calls allocate nothing and concurrent callers never meet.
class Arena {
 public:
  explicit Arena(std::int64_t bytes);
  ~Arena();
  Arena(Arena&&) = default;
  Arena& operator=(Arena&&) = delete;

  char* data() const { return static_cast<char*>(block_.memory.get()); }

  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
  };

 private:
  Block block_;
  bool is_pooled_ = false;
};

/// Gives all of the pool that no call is using back to the system. Large blocks also go by
/// themselves, once calls have stopped needing them.
void release_idle_arenas();

}  // namespace tilestitch
