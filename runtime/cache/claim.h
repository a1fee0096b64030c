#pragma once

#include <chrono>
#include <string>

#include "base/hash.h"

namespace tilestitch {

/// Keeps others from doing the same work at the same time. It is a lock on one byte of a shared
/// file, which the kernel lifts when its holder dies.
///
/// It only saves work, so the caller goes on whether or not it is held.
class Claim {
 public:
  Claim() = default;
  /// Gives up after `patience`, as the holder may be stopped.
  Claim(const std::string& path, const Digest& key, std::chrono::milliseconds patience);
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  bool is_held() const { return is_held_; }

 private:
  int file_ = -1;
  bool is_held_ = false;
};

}  // namespace tilestitch
