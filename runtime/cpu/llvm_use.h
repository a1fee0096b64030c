#pragma once

#include "base/locks.h"

namespace tilestitch {

/// Held while LLVM runs. It has locks that fork() would strand, and tables that exit() destroys,
/// so both wait. In a process that another thread is ending, the constructor waits for that end,
/// and throws Error if it does not come.
class LlvmUse {
 public:
  LlvmUse();
  ~LlvmUse();
  LlvmUse(const LlvmUse&) = delete;
  LlvmUse& operator=(const LlvmUse&) = delete;

 private:
  NoFork no_fork_;
};

}  // namespace tilestitch
