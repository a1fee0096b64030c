#include "runtime/cpu/quotas.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>

#include "base/number.h"

namespace tilestitch {
namespace {

using Amount = std::optional<std::int64_t>;

constexpr std::int64_t kKibibyte = 1024;

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// The number that starts the file, or follows the word `key`. "max" is none.
Amount read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  std::int64_t number = 0;
  return file >> number ? Amount(number) : std::nullopt;
}

void tighten(Amount& limit, std::int64_t other) { limit = std::min(other, limit.value_or(other)); }

/// The process's groups and their ancestors, whose limits all apply.
std::set<std::string> groups_in(const std::string& memberships) {
  std::set<std::string> groups;
  std::istringstream lines(memberships);
  for (std::string line; std::getline(lines, line);) {
    std::string path = line.substr(std::min(line.find('/'), line.size()));
    while (groups.insert(path).second && !path.empty()) path.erase(path.rfind('/'));
  }
  return groups;
}

}  // namespace

Cgroups Cgroups::of_this_process() { return {"/sys/fs/cgroup", read_file("/proc/self/cgroup")}; }

Amount Cgroups::cpu_limit() const {
  Amount limit;
  const auto consider = [&](const std::string& quota_and_period) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    std::istringstream(quota_and_period) >> quota >> period;
    if (quota > 0 && period > 0) tighten(limit, ceil_div(quota, period));  // -1 means no limit.
  };
  for (const std::string& group : groups_in(memberships)) {
    // Version 2 keeps the quota in one file, version 1 in two.
    const std::string legacy = mount + "/cpu" + group;
    consider(read_file(mount + group + "/cpu.max"));
    consider(read_file(legacy + "/cpu.cfs_quota_us") + " " +
             read_file(legacy + "/cpu.cfs_period_us"));
  }
  return limit;
}

Amount Cgroups::spare_bytes() const {
  struct Version {
    const char* controller;
    const char* limit;
    const char* usage;
    std::string total;  ///< What marks a statistic that counts the groups below too.
  };
  Amount spare;
  for (const auto& [controller, limit_file, usage_file, total] :
       {Version{"", "max", "current", ""},
        Version{"/memory", "limit_in_bytes", "usage_in_bytes", "total_"}}) {
    for (const std::string& group : groups_in(memberships)) {
      const std::string stem = (mount + controller).append(group).append("/memory.");
      const Amount limit = read_number(stem + limit_file);
      if (!limit) continue;
      const std::int64_t cached = read_number(stem + "stat", total + "active_file").value_or(0) +
                                  read_number(stem + "stat", total + "inactive_file").value_or(0);
      const std::int64_t used = read_number(stem + usage_file).value_or(0) - cached;
      tighten(spare, *limit - std::max<std::int64_t>(used, 0));
    }
  }
  return spare;
}

std::int64_t spare_memory() {
  Amount spare = Cgroups::of_this_process().spare_bytes();
  if (const Amount free = read_number("/proc/meminfo", "MemAvailable:")) {
    tighten(spare, *free * kKibibyte);
  }
  for (const auto& [resource, key] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    tighten(spare, static_cast<std::int64_t>(limit.rlim_cur) -
                       read_number("/proc/self/status", key).value_or(0) * kKibibyte);
  }
  return spare.value_or(std::numeric_limits<std::int64_t>::max());
}

}  // namespace tilestitch
