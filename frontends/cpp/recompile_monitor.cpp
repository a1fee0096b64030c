#include "frontends/cpp/recompile_monitor.h"

#include <algorithm>

#include "base/logging.h"
#include "base/text.h"

namespace tilestitch {

void RecompileMonitor::note(const Traits& traits) {
  constexpr int kVersionsToWarnAt = 32;
  std::unique_lock lock(mutex_);
  if (versions_ == kVersionsToWarnAt) return;
  for (const auto& [name, value] : traits) seen_[name].insert(value);
  if (++versions_ < kVersionsToWarnAt) return;

  const auto seen = std::exchange(seen_, {});
  lock.unlock();
  const auto worst =
      std::ranges::max_element(seen, {}, [](const auto& it) { return it.second.size(); });
  const std::string cause =
      worst != seen.end() && worst->second.size() > 1
          ? fmt::format("{} keeps changing, and has had {} values; {}", worst->first,
                        worst->second.size(), remedy_)
          : "the dtypes, the layout or the nesting of its arguments keep changing";
  write_log(
      LogLevel::warning,
      fmt::format("a function has been compiled {} times: {}. Only {} versions stay in memory",
                  kVersionsToWarnAt, cause, kMostVersions),
      log_);
}

}  // namespace tilestitch
