#include "base/logging.h"

#include <cstdio>
#include <set>
#include <utility>

#include "base/locks.h"
#include "base/progress.h"
#include "base/text.h"

namespace tilestitch {
namespace {

struct Log {
  Mutex mutex;
  LogSink sink;
  std::set<std::string> warned;
};

Log& the_log() {
  static auto* const instance = new Log;  // Never destroyed: calls may outlast main().
  return *instance;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  set_progress_consent(sink ? +[] { return false; } : nullptr);
  const std::scoped_lock lock(the_log().mutex);
  return std::exchange(the_log().sink, std::move(sink));
}

void write_log(LogLevel level, const std::string& message, const LogSink& own) {
  std::unique_lock lock(the_log().mutex);
  const LogSink sink = own ? own : the_log().sink;
  lock.unlock();
  if (!sink && level != LogLevel::warning) return;
  const ProgressPause pause;
  if (sink) {
    sink(level, message);
  } else {
    std::fputs(("tilestitch: warning: " + visible_lines(message) + "\n").c_str(), stderr);
  }
}

void warn_once(const std::string& topic, const std::string& message, const LogSink& own) {
  std::unique_lock lock(the_log().mutex);
  const bool is_new = the_log().warned.insert(topic).second;
  lock.unlock();
  if (is_new) write_log(LogLevel::warning, message, own);
}

}  // namespace tilestitch
