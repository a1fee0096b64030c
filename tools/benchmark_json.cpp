#include "tools/benchmark_json.h"

#include <fmt/chrono.h>
#include <sched.h>
#include <sys/utsname.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "runtime/cpu/detect.h"
#include "runtime/cuda/gpu.h"

namespace tilestitch::tools {
namespace {

using Json = nlohmann::ordered_json;

/// Of the repository that the command runs in, which is the model's.
std::string ask_git(const std::string& question) {
  // NOLINTNEXTLINE(bugprone-command-processor): none of the user's text is in it.
  FILE* answer = popen(("git " + question + " 2>/dev/null").c_str(), "r");
  if (answer == nullptr) return "";
  std::array<char, 256> line{};
  std::ignore = std::fread(line.data(), 1, line.size() - 1, answer);
  pclose(answer);
  return std::string(trimmed(line.data()));
}

std::string commit() {
  if (const char* given = std::getenv("BENCH_COMMIT"); given != nullptr && *given != '\0')
    return given;
  const std::string head = ask_git("rev-parse --verify --short=12 HEAD");
  if (head.empty()) return "unknown";
  return ask_git("status --porcelain --untracked-files=no").empty() ? head : head + "-dirty";
}

/// As bench/report/context.py spells it, or the dashboard would keep the runs apart.
std::string hardware(Device device, int cpus, const std::string& machine) {
  const std::string model = cpuinfo_field("model name");
  std::string text = fmt::format("{} x {}", cpus, model.empty() ? machine : model);
  if (const std::string family = cpuinfo_field("cpu family"); !family.empty())
    text += fmt::format(" (family {}, model {})", family, cpuinfo_field("model"));
  for (const char* cap : {"OMP_NUM_THREADS", "TILESTITCH_THREADS"}) {
    if (const char* value = std::getenv(cap)) text += fmt::format(", {}={}", cap, value);
  }
  return device.is_cuda() ? cuda::describe(device).name + " on " + text : text;
}

Json context_of(Device device) {
  utsname system{};
  uname(&system);
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return {{"date", fmt::format("{:%FT%T}+00:00", fmt::gmtime(std::time(nullptr)))},
          {"host_name", system.nodename},
          {"executable", "tilestitch run"},
          {"num_cpus", CPU_COUNT(&cpus)},
          {"mhz_per_cpu", static_cast<int>(std::strtod(cpuinfo_field("cpu MHz").c_str(), nullptr))},
          {"caches", Json::array()},
          {"library_build_type", "release"},
          {"tilestitch_format", "1"},
          {"commit", commit()},
          {"commit_date", ask_git("log -1 --format=%cI")},
          {"hardware", hardware(device, CPU_COUNT(&cpus), system.machine)}};
}

}  // namespace

std::string benchmark_json(const Timing& timing) {
  Json all{{"context", context_of(timing.device)}, {"benchmarks", Json::array()}};
  for (const double time : timing.milliseconds) {
    all["benchmarks"].push_back({{"name", timing.name},
                                 {"run_name", timing.name},
                                 {"run_type", "iteration"},
                                 {"repetitions", timing.milliseconds.size()},
                                 {"repetition_index", all["benchmarks"].size()},
                                 {"threads", 1},
                                 {"iterations", 1},
                                 {"real_time", time},
                                 {"cpu_time", time},
                                 {"time_unit", "ms"}});
  }
  for (const Profile::Kernel& it : timing.kernels) {
    all["tilestitch"]["kernels"].push_back({{"benchmark", timing.name},
                                            {"name", it.name},
                                            {"launches", it.launches},
                                            {"seconds", it.seconds},
                                            {"flops", it.flops},
                                            {"bytes", it.bytes}});
  }
  if (timing.limits) {
    Json& limits = all["tilestitch"]["limits"];
    limits["bytes_per_second"] = timing.limits->bytes_per_second;
    limits["flops_per_second"][timing.device.is_cuda() ? "bfloat16" : "float32"] =
        timing.limits->flops_per_second;
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace tilestitch::tools
