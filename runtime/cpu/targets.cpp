#include "runtime/cpu/targets.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/text.h"
#include "runtime/cpu/detect.h"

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
      {"x86-64-v4+vnni",
       "x86_64",
       "x86-64-v4",
       {"+avx512bw", "+avx512dq", "+avx512f", "+avx512vl", "+avx512vnni"}},
      {"x86-64-v4+zen4",
       "x86_64",
       "x86-64-v4",
       {"+avx512bf16", "+avx512bw", "+avx512dq", "+avx512f", "+avx512vl", "+avx512vnni", "+sse4a"}},
      {"x86-64-v4+amx",
       "x86_64",
       "x86-64-v4",
       {"+amx-bf16", "+amx-int8", "+amx-tile", "+avx512bf16", "+avx512bw", "+avx512dq", "+avx512f",
        "+avx512vl", "+avx512vnni"}},
      {"armv8-a", "aarch64", "generic", {"+neon"}},
      {"armv8-a+dotprod", "aarch64", "generic", {"+dotprod", "+neon"}},
  };
  return *targets;
}

std::int64_t cache_bytes(int query, std::int64_t if_unknown) {
  const std::int64_t bytes = sysconf(query);
  return bytes > 0 ? bytes : if_unknown;
}

/// On AMD, sysconf() adds up the caches of the whole socket, of which a core reaches only one.
std::int64_t last_cache_bytes() {
  std::int64_t kibibytes = 8 << 10;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  return kibibytes << 10;
}

Target describe_cpu(std::string_view architecture, std::string_view cpu,
                    std::vector<std::string> features) {
  Target target{fmt::format("{}-unknown-linux-gnu", architecture), std::string(cpu),
                std::move(features)};
  // A row of a tile is as wide.
  if (target.has("+avx512dq") || target.has("+amx-bf16") || target.has("+amx-int8")) {
    target.vector_bytes = 64;
  } else if (target.has("+avx2")) {
    target.vector_bytes = 32;
  }
  if (target.vector_bytes == 64 || architecture == "aarch64") target.vector_registers = 32;
  target.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  target.l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
  static const std::int64_t l3_bytes = last_cache_bytes();
  target.l3_bytes = l3_bytes;
  return target;
}

std::string architecture_of(const std::string& triple) {
  return triple.substr(0, triple.find('-'));
}

/// Linux saves the tile registers only for a process that has asked, and it may say no.
bool may_use_tiles() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

const Target& host() {
  static const auto* const target = [] {
    Cpu cpu = detect_cpu();
    for (std::string& feature : cpu.features) {
      if (feature.starts_with("+amx") && !may_use_tiles()) feature[0] = '-';
    }
    Target found = describe_cpu(cpu.architecture, cpu.name, cpu.features);
    found.runs_here = true;
    return new Target(found);
  }();
  return *target;
}

}  // namespace

std::int64_t cpu::host_l2_bytes() { return host().l2_bytes; }

std::optional<Target> cpu::find_target(std::string_view name) {
  if (const std::size_t mark = name.rfind(kModelled); mark != std::string_view::npos) {
    constexpr std::string_view kWithModels[]{"amx-bf16", "amx-int8", "dotprod"};
    if (std::ranges::count(kWithModels, name.substr(mark + 1)) == 0) return std::nullopt;
    auto target = cpu::find_target(name.substr(0, mark));
    if (target) target->features.emplace_back(name.substr(mark));
    return target ? cpu::adopt_target(*target) : target;
  }
  if (name == "host") return host();
  const auto named = std::ranges::find(named_targets(), name, &NamedTarget::name);
  if (named == named_targets().end()) return std::nullopt;
  return cpu::adopt_target(describe_cpu(named->architecture, named->cpu, named->features));
}

std::optional<Target> cpu::adopt_target(const Target& theirs) {
  if (!theirs.triple.ends_with("-linux-gnu")) return std::nullopt;
  Target target = describe_cpu(architecture_of(theirs.triple), theirs.cpu, theirs.features);
  const auto is_met = [](const std::string& it) { return it[0] != '+' || host().has(it); };
  target.runs_here = target.triple == host().triple && std::ranges::all_of(target.features, is_met);
  return target;
}

std::vector<std::string> cpu::target_names() {
  std::vector<std::string> names;
  for (const NamedTarget& named : named_targets()) names.emplace_back(named.name);
  return names;
}

std::string name_of(const Target& target) {
  for (const NamedTarget& named : named_targets()) {
    if (named.cpu == target.cpu && named.features == target.features)
      return std::string(named.name);
  }
  return target.cpu;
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

}  // namespace tilestitch
