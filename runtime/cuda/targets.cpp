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

Target target_of(Device device) {
  const Gpu gpu = describe(device);
  if (gpu.architecture < kTypical.front().architecture)
    fail("{} ({}) is an sm_{}, but Tilestitch needs sm_80 or newer", device, gpu.name,
         gpu.architecture);
  Target target = typical_gpu(name_of(gpu.architecture));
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
  if (name.starts_with("cuda:")) {
    int index = 0;
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + name.find(':') + 1, last, index);
    if (error == std::errc{} && end == last) return target_of(Device::cuda(index));
  }
  if (std::ranges::count(architecture_names(), name) == 0) return std::nullopt;
  for (int index = 0; index < cuda_device_count(); ++index) {
    const Device device = Device::cuda(index);
    if (name_of(describe(device).architecture) == name) return target_of(device);
  }
  return typical_gpu(std::string(name));
}

Target typical_gpu(const std::string& architecture, std::vector<std::string> features) {
  GpuModel typical = kTypical.back();
  for (const GpuModel& it : kTypical) {
    if (name_of(it.architecture) == architecture) typical = it;
  }
  Target target{std::string(kTriple), architecture, std::move(features), BackendId::kCuda};
  target.multiprocessors = typical.multiprocessors;
  target.shared_bytes = std::int64_t{typical.shared_kib} << 10;
  target.l3_bytes = std::int64_t{typical.l2_mib} << 20;
  return target;
}

std::vector<std::string> architecture_names() {
  std::vector<std::string> names(kTypical.size());
  std::ranges::transform(kTypical, names.begin(),
                         [](const GpuModel& it) { return name_of(it.architecture); });
  return names;
}

}  // namespace tilestitch::cuda
