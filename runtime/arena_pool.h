#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/locks.h"
#include "runtime/memory.h"

namespace tilestitch {

/// The blocks that wait for the next call. Those that calls have stopped needing go back to the
/// system, so that one large request does not set a server's size for life.
class ArenaPool {
 public:
  using Block = Arena::Block;

  /// So much stays however long it is idle, which keeps rare calls of small programs fast.
  static constexpr std::int64_t kKeptBytes = std::int64_t{64} << 20;
  /// The rest goes when this many requests have passed it by, or after a few seconds.
  static constexpr std::int64_t kIdleRequests = 4096;

  /// The best fit, or else an empty block.
  Block take(std::int64_t bytes);
  /// The pool must outlive the process's threads if it ever holds more than kKeptBytes.
  void give_back(Block block);
  void clear();

 private:
  struct Idle {
    Block block;
    std::int64_t since_request = 0;
    int seconds = 0;
  };

  /// The caller frees them, outside the lock.
  std::vector<Block> extract_stale();
  void age_every_second();

  Mutex mutex_;
  std::vector<Idle> idle_;  ///< The longest idle first.
  std::int64_t idle_bytes_ = 0;
  std::int64_t requests_ = 0;
  pid_t aged_in_ = 0;  ///< The process that has a thread to age the blocks. A child has none.
};

}  // namespace tilestitch
