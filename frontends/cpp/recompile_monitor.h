#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/locks.h"
#include "tilestitch/log.h"

namespace tilestitch {

/// The compiled versions of one function that stay in memory. The disk cache has the others.
constexpr std::size_t kMostVersions = 128;

/// Watches why a function is compiled again and again, and says so once.
class RecompileMonitor {
 public:
  /// What a version was made for, such as {"dim 0 of argument 1", "17"}.
  using Traits = std::map<std::string, std::string>;

  explicit RecompileMonitor(std::string remedy, LogSink log = nullptr)
      : remedy_(std::move(remedy)), log_(std::move(log)) {}

  /// Counts a new version.
  void note(const Traits& traits);

 private:
  std::string remedy_;
  LogSink log_;
  Mutex mutex_;
  int versions_ = 0;
  std::map<std::string, std::set<std::string>> seen_;
};

}  // namespace tilestitch
