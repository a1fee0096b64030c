#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace tilestitch {

/// Files named by a key, each with a checksum, published by rename.
///
/// The cache is an optimisation and never a reason to fail: a damaged entry is a miss, and a
/// folder that cannot be used costs one warning.
class DiskCache {
 public:
  /// Keeps nothing if `folder` is empty, or if other users could put machine code into it.
  explicit DiskCache(std::string folder);

  /// `kind` is the extension of the entry's file.
  std::optional<std::string> read(const Digest& key, std::string_view kind) const;
  void write(const Digest& key, std::string_view kind, std::string_view content) const;

 private:
  std::string path_of(const Digest& key, std::string_view kind) const;
  void warn(std::string_view reason) const;

  std::string folder_;
};

}  // namespace tilestitch
