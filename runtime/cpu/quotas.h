#pragma once

#include <cstdint>
#include <optional>
#include <string>

// What the container and the system allow this process.
namespace tilestitch {

struct Cgroups {
  std::string mount;        ///< Of the cgroup file system.
  std::string memberships;  ///< The text of /proc/self/cgroup.

  static Cgroups of_this_process();

  /// The CPUs that the tightest quota allows.
  std::optional<std::int64_t> cpu_limit() const;
  /// The bytes that are left under the tightest limit. Cached files make way, so they are left too.
  std::optional<std::int64_t> spare_bytes() const;
};

/// The bytes that the process can still take without being refused or killed.
std::int64_t spare_memory();

}  // namespace tilestitch
