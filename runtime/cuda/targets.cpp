#include "runtime/cuda/targets.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/check.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::cuda {
namespace {

struct GpuModel {
  int architecture;
  int multiprocessors;
  int shared_kib;
  int l2_mib;
};

constexpr std::array<GpuModel, 9> kTypical{{
    {80, 108, 163, 40},
    {86, 84, 99, 6},
    {87, 16, 163, 4},
    {89, 128, 99, 72},
    {90, 132, 227, 50},
    {100, 148, 227, 126},
    {103, 148, 227, 126},
    {120, 170, 99, 96},
    {121, 48, 99, 24},
}};

std::string name_of(int architecture) { return fmt::format("sm_{}", architecture); }

/// That of the GPUs which run code for this one.
std::string_view hardware_of(std::string_view architecture) {
  return architecture == kHopper ? "sm_90" : architecture;
}

/// "cuda" stands for the GPU's own architecture.
Target target_of(Device device, std::string_view architecture = "cuda") {
  const Gpu gpu = describe(device);
  if (gpu.architecture < kTypical.front().architecture)
    fail("{} ({}) is an sm_{}, but Tilestitch needs sm_80 or newer", device, gpu.name,
         gpu.architecture);
  const std::string own = name_of(gpu.architecture);
  if (architecture == "cuda") architecture = own;
  if (hardware_of(architecture) != own)
    fail("{} ({}) is an {}, and cannot run the target '{}'", device, gpu.name, own, architecture);
  Target target = typical_gpu(std::string(architecture));
  target.runs_here = true;
  target.device = device;
  target.multiprocessors = gpu.multiprocessors;
  target.shared_bytes = gpu.shared_bytes;
  target.l3_bytes = gpu.l2_bytes;
  return target;
}

}  // namespace

std::optional<Target> find_target(std::string_view name) {
  if (name == "cuda") return target_of(Device::cuda());
  const std::string_view stem = name.substr(0, name.find(':'));
  if (stem != name && (stem == "cuda" || stem == kHopper)) {
    int index = 0;
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + stem.size() + 1, last, index);
    if (error == std::errc{} && end == last) return target_of(Device::cuda(index), stem);
  }
  if (std::ranges::count(architecture_names(), name) == 0) return std::nullopt;
  for (int index = 0; index < cuda_device_count(); ++index) {
    const Device device = Device::cuda(index);
    if (name_of(describe(device).architecture) == hardware_of(name)) return target_of(device, name);
  }
  return typical_gpu(std::string(name));
}

std::string target_on(Device device, std::string_view wanted) {
  if (wanted.substr(0, wanted.find(':')) != kHopper) return to_string(device);
  return fmt::format("{}:{}", kHopper, device.index());
}

Target typical_gpu(const std::string& architecture, std::vector<std::string> features) {
  GpuModel typical = kTypical.back();
  for (const GpuModel& it : kTypical) {
    if (name_of(it.architecture) == hardware_of(architecture)) typical = it;
  }
  Target target{std::string(kTriple), architecture, std::move(features), BackendId::kCuda};
  target.multiprocessors = typical.multiprocessors;
  target.shared_bytes = std::int64_t{typical.shared_kib} << 10;
  target.l3_bytes = std::int64_t{typical.l2_mib} << 20;
  return target;
}

std::vector<std::string> architecture_names() {
  std::vector<std::string> names;
  for (const GpuModel& it : kTypical) {
    names.push_back(name_of(it.architecture));
    if (names.back() == hardware_of(kHopper)) names.emplace_back(kHopper);
  }
  return names;
}

}  // namespace tilestitch::cuda
