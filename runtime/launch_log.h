#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>
#include "runtime/launch.h"

namespace tilestitch {

/// Records the launches of all threads, from its construction until close().
class LaunchLog {
 public:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::string_view kernel;  ///< In a log, it lives as long as the log.
    double flops = 0;
    double bytes = 0;
    Clock::time_point start;
    Clock::time_point end;
    std::thread::id caller = std::this_thread::get_id();
  };

  LaunchLog();
  ~LaunchLog() { close(); }
  LaunchLog(const LaunchLog&) = delete;
  LaunchLog& operator=(const LaunchLog&) = delete;

  void close();
  std::vector<Entry> entries() const;

  static bool is_any_open() { return open_count.load(std::memory_order_relaxed) > 0; }
  /// A launch that has just ended.
  static void add(const ReadyKernel& kernel, const std::vector<std::int64_t>& sizes,
                  Clock::duration took);

 private:
  static inline std::atomic<std::size_t> open_count{0};

  /// Each once. A small allocation for every launch would split the blocks that results reuse.
  std::set<std::string, std::less<>> names_;
  std::vector<Entry> entries_;
};

}  // namespace tilestitch
