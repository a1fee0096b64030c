#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/settings.h"
#include "runtime/claim.h"

namespace tilestitch {

/// Files named by a key, each with a checksum, published by rename.
///
/// The cache is an optimisation and never a reason to fail: a damaged entry is a miss, and a
/// folder that cannot be used costs one warning.
class DiskCache {
 public:
  /// Leaves out any folder that other users could put machine code into.
  explicit DiskCache(const Settings& settings);

  /// `kind` is the extension of the entry's file. The writable folder comes before the layers.
  std::optional<std::string> read(const Digest& key, std::string_view kind) const;
  /// It may evict the entries that have gone unread for longest.
  void write(const Digest& key, std::string_view kind, std::string_view content) const;

  /// Waits while another thread or process is making the entry. Read again before making it.
  Claim claim(const Digest& key) const;

 private:
  void warn(std::string_view reason) const;

  std::string folder_;  ///< Empty if nothing can be written.
  std::vector<std::string> layers_;
  std::int64_t most_bytes_;
};

}  // namespace tilestitch
