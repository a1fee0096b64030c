#pragma once

#include <optional>

#include "runtime/target.h"

namespace tilestitch::cuda {

constexpr std::string_view kTriple = "nvptx64-nvidia-cuda";

/// Nothing unless the name is a GPU's. An architecture runs on the first GPU that has it.
std::optional<Target> find_target(std::string_view name);

/// A common GPU of that architecture, which does not run here.
Target typical_gpu(const std::string& architecture, std::vector<std::string> features = {});

std::vector<std::string> architecture_names();

}  // namespace tilestitch::cuda
