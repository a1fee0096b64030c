#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "runtime/cache/bundle.h"
#include "runtime/cache/claim.h"

namespace tilestitch {

/// The paths in the option `cache_layers`.
std::vector<std::string> layers_of(const Settings& settings);

/// Files named by a key, each with a checksum, published by rename.
///
/// The cache is an optimisation and never a reason to fail: a damaged entry is a miss, and a
/// folder that cannot be used, or has entries that cannot, costs one warning.
class DiskCache {
 public:
  /// Leaves out any folder or layer that cannot be trusted.
  explicit DiskCache(const Settings& settings);

  /// The writable folder comes before the layers.
  std::optional<Bytes> read(const Digest& key, EntryKind kind) const;
  std::vector<Bytes> read_family(const Digest& family, EntryKind kind) const;
  /// It may evict the entries that have gone unread for longest. Returns whether it succeeded.
  bool write(const Digest& key, EntryKind kind, std::string_view content) const;

  /// Waits while another thread or process is making the entry. Read again before making it.
  Claim claim(const Digest& key) const;

  /// Whether entries of this many bytes together can stay, and leave room for others.
  bool can_hold(std::int64_t bytes) const;
  /// For those whose whole job is to fill the cache: throws UserError unless it can be written.
  void expect_writable() const;
  void warn(std::string_view reason) const;
  /// For the end of an error about a miss: what is there but was not read, and why. It is slow.
  std::string note_on_unread() const;

 private:
  /// One or the other.
  struct Layer {
    std::string folder{};
    std::shared_ptr<const Bundle> bundle = std::make_shared<Bundle>();
  };

  void add_layer(const std::string& path);
  void leave_out(const std::string& topic, std::string message);

  std::string folder_;
  std::optional<std::string> refusal_;
  std::vector<Layer> layers_;          ///< The writable folder too.
  std::vector<std::string> left_out_;  ///< A message for each folder or layer.
  std::int64_t most_bytes_;
  LogSink log_;
};

}  // namespace tilestitch
