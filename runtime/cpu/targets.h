#pragma once

#include <optional>

#include "runtime/target.h"

namespace tilestitch::cpu {

/// Nothing unless the name is a CPU's.
std::optional<Target> find_target(std::string_view name);
std::optional<Target> adopt_target(const Target& theirs);
std::vector<std::string> target_names();

std::int64_t host_l2_bytes();

}  // namespace tilestitch::cpu
