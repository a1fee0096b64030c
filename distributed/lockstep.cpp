#include "distributed/lockstep.h"

#include "base/check.h"

namespace tilestitch::detail {

Cause Cause::current() {
  try {
    throw;
  } catch (const std::runtime_error& error) {
    return {error.what()};
  } catch (const std::logic_error& error) {
    return {error.what()};
  } catch (const std::bad_alloc&) {
    return {"out of memory"};
  } catch (...) {  // The host's own exceptions.
    return {"it was interrupted", true};
  }
}

void Lockstep::run(const std::function<void()>& collectives) {
  if (getpid() != process_)
    fail("a forked child cannot use its parent's mesh of processes: call it from the parent");
  for (const auto& group : groups_) group->expect_fit_thread();
  const std::scoped_lock lock(running_);
  if (const std::string earlier = failure(); !earlier.empty()) {
    fail<CollectiveError>(
        "the ranks are out of step since an earlier error, and must all make a new mesh: {}",
        earlier);
  }
  try {
    collectives();
  } catch (...) {
    abandon(Cause::current().text);
    throw;
  }
}

void Lockstep::abandon(const std::string& cause) {
  if (getpid() != process_) return;
  const std::string notice = fmt::format("rank {} has stopped: {}", rank_, cause);
  {
    const std::scoped_lock lock(mutex_);
    if (!failure_.empty()) return;
    failure_ = notice;
  }
  for (const auto& group : groups_) group->abandon(notice);
}

std::string Lockstep::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

}  // namespace tilestitch::detail
