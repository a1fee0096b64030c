#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <functional>

#include "base/check.h"

namespace tilestitch::test {

constexpr int kFailed = 200;

/// What `body` returns is the child's exit status, which is kFailed if it throws.
inline pid_t spawn(const std::function<std::int64_t()>& body) {
  const pid_t child = fork();
  ensure(child >= 0, "cannot fork");
  if (child != 0) return child;
  try {
    _exit(static_cast<int>(body()));
  } catch (...) {
    _exit(kFailed);
  }
}

/// As a shell reports it.
constexpr int killed_by(int signal) { return 128 + signal; }

inline int status_of(pid_t child) {
  int status = 0;
  ensure(waitpid(child, &status, 0) == child, "cannot wait for a child");
  return WIFEXITED(status) ? WEXITSTATUS(status) : killed_by(WTERMSIG(status));
}

inline bool holds_in_child(const std::function<bool()>& condition) {
  return status_of(spawn([&] { return condition() ? 0 : kFailed; })) == 0;
}

}  // namespace tilestitch::test
