#include "base/check.h"

#include <cstdio>
#include <mutex>
#include <set>

namespace tilestitch {

void internal_error(std::string_view what, const char* function) {
  fail<InternalError>("internal error in Tilestitch ({}): {}", function, what);
}

void warn_once(const std::string& topic, std::string_view message) {
  static std::mutex mutex;
  static std::set<std::string> warned;
  const std::scoped_lock lock(mutex);
  if (!warned.insert(topic).second) return;
  std::fputs(fmt::format("tilestitch: warning: {}\n", message).c_str(), stderr);
}

}  // namespace tilestitch
