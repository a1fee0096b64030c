#include "driver/plan_metadata.h"

#include <cmath>

#include "base/text.h"

namespace tilestitch {

std::string to_string(const PlanMetadata& metadata) {
  const auto& [target, cpu, threads, level, sizes, is_warmed, needs_library] = metadata;
  return fmt::format("{}, tune {}, {} thread(s){}{}{}", name_of(target), level, threads,
                     sizes.empty() ? "" : ", ", sizes_text(sizes), is_warmed ? ", warmed" : "");
}

std::string sizes_text(const Bindings& sizes) {
  return join(sizes, " ", [](const auto& it) { return fmt::format("{}={}", it.first, it.second); });
}

double distance_between(const Bindings& a, const Bindings& b) {
  const auto doublings = [](std::int64_t size) {
    return std::log2(static_cast<double>(size) + 0.5);
  };
  double distance = 0;
  for (const auto& [name, size] : a) {
    if (b.contains(name)) distance += std::abs(doublings(size) - doublings(b.at(name)));
  }
  return distance;
}

}  // namespace tilestitch
