#include "tilestitch/profile.h"

#include <algorithm>
#include <map>

#include "autotune/benchmarker.h"
#include "base/text.h"
#include "runtime/launch_log.h"

namespace tilestitch {
namespace {

double seconds_of(LaunchLog::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

bool is_in(Precision precision, const Profile::Kernel& it) {
  return it.name.find(" in " + to_string(precision)) != std::string::npos;
}

/// 0 if it is that of f32.
double peak_of(Precision precision, const Limits& limits) {
  constexpr double kProductsOfParts = 3;
  if (quantizes(precision)) return limits.int8_ops_per_second;
  return limits.bf16_flops_per_second / (precision == Precision::high ? kProductsOfParts : 1);
}

constexpr Precision kLowPrecisions[]{Precision::high, Precision::bf16, Precision::int8,
                                     Precision::int4};

double floor_of(const Profile::Kernel& it, const Limits& limits) {
  double peak = limits.flops_per_second;
  for (const Precision precision : kLowPrecisions) {
    if (is_in(precision, it)) peak = std::max(peak, peak_of(precision, limits));
  }
  return std::max(it.flops / peak, it.bytes / limits.bytes_per_second);
}

std::string row_of(const Profile::Kernel& it, double floor) {
  const double seconds = std::max(it.seconds, 1e-9);
  return fmt::format("{:10.3f} {:8} {:8.1f} {:7.1f} {:5.0f}%  {}\n", it.seconds * 1e3, it.launches,
                     it.flops / seconds / 1e9, it.bytes / seconds / 1e9, 100 * floor / seconds,
                     it.name);
}

}  // namespace

Limits measure_limits(const Options& options) {
  Settings settings = resolve(options);
  settings.compile = Policy::allow;
  const codegen::KernelStore store(settings, runnable_target(settings.target));
  const int threads = usable_threads(settings.threads);
  const autotune::Benchmarker& benchmarker = autotune::benchmarker_of(store.target());
  const auto peak_on = [&](const Engine* engine) {
    return engine && benchmarker.peak_ops ? benchmarker.peak_ops(store, threads, *engine) : 0;
  };
  return {benchmarker.peak_flops(store, threads), benchmarker.bandwidth(store, threads),
          peak_on(int8_engine(store.target())),
          peak_on(faster_than_f32(store.target(), DType::bf16))};
}

Profile::Profile() : log_(std::make_shared<LaunchLog>()) {}

void Profile::stop() { log_->close(); }

std::vector<Profile::Kernel> Profile::kernels() const {
  std::map<std::string_view, Kernel> by_name;
  for (const LaunchLog::Entry& entry : log_->entries()) {
    Kernel& sum =
        by_name.try_emplace(entry.kernel, Kernel{std::string(entry.kernel)}).first->second;
    ++sum.launches;
    sum.seconds += seconds_of(entry.end - entry.start);
    sum.flops += entry.flops;
    sum.bytes += entry.bytes;
  }
  std::vector<Kernel> all;
  all.reserve(by_name.size());
  for (auto& [name, kernel] : by_name) all.push_back(std::move(kernel));
  std::ranges::sort(all, std::greater{}, &Kernel::seconds);
  return all;
}

std::string Profile::table(const Limits& limits) const {
  std::string text = "        ms launches  GFLOP/s    GB/s  floor  kernel\n";
  Kernel total{fmt::format("in all; the limits are {:.0f} GFLOP/s and {:.1f} GB/s",
                           limits.flops_per_second / 1e9, limits.bytes_per_second / 1e9)};
  for (const Precision precision : kLowPrecisions) {
    const double peak = peak_of(precision, limits);
    if (peak > 0 &&
        std::ranges::any_of(kernels(), [&](const Kernel& it) { return is_in(precision, it); }))
      total.name += fmt::format(", and {:.0f} GOP/s in {}", peak / 1e9, precision);
  }
  double floor = 0;
  for (const Kernel& it : kernels()) {
    text += row_of(it, floor_of(it, limits));
    floor += floor_of(it, limits);
    total = {total.name, total.launches + it.launches, total.seconds + it.seconds,
             total.flops + it.flops, total.bytes + it.bytes};
  }
  return text + row_of(total, floor);
}

std::string Profile::chrome_trace() const {
  std::map<std::thread::id, std::size_t> callers;
  // A kernel's name has none of the user's text in it, and so needs no escaping.
  const auto event = [&](const LaunchLog::Entry& it) {
    return fmt::format(
        R"({{"name": "{}", "ph": "X", "pid": 0, "tid": {}, "ts": {:.3f}, "dur": {:.3f}, )"
        R"("args": {{"flops": {}, "bytes": {}}}}})",
        it.kernel, callers.try_emplace(it.caller, callers.size()).first->second,
        1e6 * seconds_of(it.start.time_since_epoch()), 1e6 * seconds_of(it.end - it.start),
        it.flops, it.bytes);
  };
  return fmt::format("{{\"traceEvents\": [\n{}\n]}}\n", join(log_->entries(), ",\n", event));
}

}  // namespace tilestitch
