#include "runtime/target.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/check.h"
#include "runtime/cpu/detect.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/targets.h"

namespace tilestitch {
namespace {

struct NamedTarget {
  std::string_view name;
  std::string_view architecture;
  std::string_view cpu;
  std::vector<std::string> features;
};

const std::vector<NamedTarget>& named_targets() {
  // Never destroyed: calls may outlast main().
  static const auto* const targets = new std::vector<NamedTarget>{
      {"x86-64", "x86_64", "x86-64", {}},
      {"x86-64-v3", "x86_64", "x86-64-v3", {"+avx2", "+bmi2", "+f16c", "+fma"}},
      {"x86-64-v4", "x86_64", "x86-64-v4", {"+avx512bw", "+avx512dq", "+avx512f", "+avx512vl"}},
      {"armv8-a", "aarch64", "generic", {"+neon"}},
  };
  return *targets;
}

std::int64_t cache_bytes(int query, std::int64_t if_unknown) {
  const std::int64_t bytes = sysconf(query);
  return bytes > 0 ? bytes : if_unknown;
}

Target describe(std::string_view architecture, std::string_view cpu,
                std::vector<std::string> features) {
  Target target{fmt::format("{}-unknown-linux-gnu", architecture), std::string(cpu),
                std::move(features)};
  if (target.has("+avx512dq")) {
    target.vector_bytes = 64;
  } else if (target.has("+avx2")) {
    target.vector_bytes = 32;
  }
  if (target.vector_bytes == 64 || architecture == "aarch64") target.vector_registers = 32;
  target.multiplies_pairs = target.has("+avx512bf16");
  target.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  target.l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
  target.l3_bytes = cache_bytes(_SC_LEVEL3_CACHE_SIZE, 8 << 20);
  return target;
}

std::string architecture_of(const std::string& triple) {
  return triple.substr(0, triple.find('-'));
}

const Target& host() {
  static const auto* const target = [] {
    const Cpu cpu = detect_cpu();
    Target found = describe(cpu.architecture, cpu.name, cpu.features);
    found.runs_here = true;
    return new Target(found);
  }();
  return *target;
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

Target find_target(std::string_view name) {
  if (name == "host") return host();
  if (const auto gpu = cuda::find_target(name)) return *gpu;
  const auto named = std::ranges::find(named_targets(), name, &NamedTarget::name);
  if (named == named_targets().end()) {
    fail("unknown target '{}'; the targets are: host, cuda, {}", name, join(target_names()));
  }
  return adopt_target(describe(named->architecture, named->cpu, named->features));
}

Target target_for(const Settings& settings) {
  Target target = find_target(settings.target);
  if (target.is_gpu() && settings.tf32) target.features.emplace_back("+tf32");
  return target;
}

Settings for_device(Settings settings, Device device) {
  if (device.is_cuda()) settings.target = to_string(device);
  return settings;
}

Target adopt_target(const Target& theirs) {
  if (theirs.triple == cuda::kTriple) return cuda::typical_gpu(theirs.cpu, theirs.features);
  Target target = describe(architecture_of(theirs.triple), theirs.cpu, theirs.features);
  const auto is_met = [](const std::string& it) { return it[0] == '-' || host().has(it); };
  target.runs_here = target.triple == host().triple && std::ranges::all_of(target.features, is_met);
  return target;
}

Target runnable_target(std::string_view name) {
  Target target = find_target(name);
  if (!target.runs_here && target.is_gpu()) {
    fail("no GPU here can run the target '{}': the first is an sm_{}", name,
         cuda::describe(Device::cuda()).architecture);
  }
  if (!target.runs_here) fail("this CPU cannot run the target '{}'", name);
  return target;
}

std::string to_string(const Target& target) {
  return fmt::format("{} {} {}", target.triple, target.cpu, join(target.features, ","));
}

std::string name_of(const Target& target) {
  for (const NamedTarget& named : named_targets()) {
    if (named.cpu == target.cpu && named.features == target.features)
      return std::string(named.name);
  }
  return target.cpu;
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const NamedTarget& named : named_targets()) names.emplace_back(named.name);
  std::ranges::copy(cuda::architecture_names(), std::back_inserter(names));
  return names;
}

std::string cpuinfo_field(std::string_view name) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(':');
    if (trimmed(line.substr(0, colon)) == name) return std::string(trimmed(line.substr(colon + 1)));
  }
  return "";
}

std::string host_cpu_name() { return host().cpu; }

std::string model_of(const Target& target) {
  if (!target.is_gpu()) return host_cpu_name();
  std::string name = target.runs_here ? cuda::describe(target.device).name : target.cpu;
  std::ranges::replace(name, ' ', '-');
  return name;
}

}  // namespace tilestitch
