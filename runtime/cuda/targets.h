#pragma once

#include <optional>

#include "runtime/target.h"

namespace tilestitch::cuda {

constexpr std::string_view kTriple = "nvptx64-nvidia-cuda";
/// An sm_90 with the instructions that no other GPU has. It is a target only for who names it.
constexpr std::string_view kHopper = "sm_90a";

/// Nothing unless the name is a GPU's. An architecture runs on the first GPU that has it.
std::optional<Target> find_target(std::string_view name);
/// The name of the target for tensors on that GPU: "cuda:1", or "sm_90a:1" if sm_90a is `wanted`.
std::string target_on(Device device, std::string_view wanted);

/// A common GPU of that architecture, which does not run here.
Target typical_gpu(const std::string& architecture, std::vector<std::string> features = {});

std::vector<std::string> architecture_names();

}  // namespace tilestitch::cuda
