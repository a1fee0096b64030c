#include "runtime/target.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/backend.h"

namespace tilestitch {

bool Target::has(std::string_view feature) const {
  return std::ranges::any_of(features, [&](std::string_view it) {
    return it == feature || (it[0] == kModelled && it.substr(1) == feature.substr(1));
  });
}

Target find_target(std::string_view name) {
  for (const Backend& backend : backends()) {
    if (auto target = backend.find_target(name)) return *std::move(target);
  }
  fail("unknown target '{}'; the targets are: {}, {}", name,
       join(backends(), ", ", [](const Backend& it) { return it.name; }), join(target_names()));
}

Target target_for(const Settings& settings) {
  Target target = find_target(settings.target);
  std::ranges::copy(backend_of(target).features_for(settings), std::back_inserter(target.features));
  return target;
}

Settings for_device(Settings settings, Device device) {
  if (!is_host(device)) settings.target = backend_of(device).target_on(device, settings.target);
  return settings;
}

Target adopt_target(const Target& theirs) {
  for (const Backend& backend : backends()) {
    if (auto target = backend.adopt_target(theirs)) return *std::move(target);
  }
  fail("unknown kind of target '{}'", theirs.triple);
}

Target runnable_target(std::string_view name) {
  Target target = find_target(name);
  if (!target.runs_here) fail("{}", backend_of(target).why_not_runnable(name));
  return target;
}

std::string to_string(const Target& target) {
  return fmt::format("{} {} {}", target.triple, target.cpu, join(target.features, ","));
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Backend& backend : backends())
    std::ranges::copy(backend.target_names(), std::back_inserter(names));
  return names;
}

int threads_on(const Target& target, int wanted) {
  return backend_of(target).uses_threads ? usable_threads(wanted) : 1;
}

}  // namespace tilestitch
