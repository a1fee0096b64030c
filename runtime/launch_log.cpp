#include "runtime/launch_log.h"

#include <set>

#include "base/locks.h"
#include "runtime/plan.h"

namespace tilestitch {
namespace {

struct OpenLogs {
  Mutex mutex;
  std::set<LaunchLog*> logs;
};

OpenLogs& open_logs() {
  static auto* const instance = new OpenLogs;  // Never destroyed: calls may outlast main().
  return *instance;
}

}  // namespace

LaunchLog::LaunchLog() {
  const std::scoped_lock lock(open_logs().mutex);
  open_logs().logs.insert(this);
  ++open_count;
}

void LaunchLog::close() {
  const std::scoped_lock lock(open_logs().mutex);
  open_count -= open_logs().logs.erase(this);
}

std::vector<LaunchLog::Entry> LaunchLog::entries() const {
  const std::scoped_lock lock(open_logs().mutex);
  return entries_;
}

void LaunchLog::add(const ReadyKernel& kernel, const std::vector<std::int64_t>& sizes,
                    Clock::duration took) {
  const Clock::time_point end = Clock::now();
  const Bindings bound = bind_size_parameters(sizes);
  const Entry entry{kernel.name, static_cast<double>(kernel.flops.evaluate(bound)),
                    static_cast<double>(kernel.bytes.evaluate(bound)), end - took, end};
  const std::scoped_lock lock(open_logs().mutex);
  for (LaunchLog* log : open_logs().logs) {
    auto name = log->names_.find(entry.kernel);
    if (name == log->names_.end()) name = log->names_.emplace(entry.kernel).first;
    log->entries_.emplace_back(entry).kernel = *name;
  }
}

}  // namespace tilestitch
