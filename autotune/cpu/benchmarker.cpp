#include "autotune/benchmarker.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/number.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "runtime/cpu/linker.h"
#include "runtime/memory.h"

namespace tilestitch::autotune {
namespace {

double time_launches(Device /*device*/, Team& team, const Launches& launches) {
  const Arena scratch(launches.division.scratch_bytes * team.size());
  const Stopwatch stopwatch;
  for (int i = 0; i < launches.count; ++i) {
    launch(team, launches.code.entry, launches.division, launches.next_buffers().data(),
           launches.sizes.data(), scratch.data());
  }
  return stopwatch.seconds() / launches.count;
}

constexpr std::int64_t kTasksPerThread = 16;

/// Each task calls `probe` on its own `elements` floats.
double fastest_seconds(const codegen::KernelStore& store, int threads, const std::string& probe,
                       std::int64_t argument, std::int64_t elements,
                       std::string_view header = "engines/fma") {
  const std::string source = fmt::format(
      "// {0}\n#define TS_LANES {1}\n#include \"kernels/cpu/probes.h\"\n#include "
      "\"kernels/cpu/{3}.h\"\nusing ts::i64;\n"
      "extern \"C\" void {2}(float* const* data, const i64* sizes, i64 first, i64 last) {{\n"
      "  for (i64 task = first; task < last; ++task) ts::{0}(*data + task * sizes[0], sizes[1]);\n"
      "}}\n",
      probe, store.target().lanes(sizeof(float)), kKernelSymbol, header);
  const ReadyKernel kernel = store.load({{source, Division<Sym>()}}).front();
  const std::int64_t tasks = kTasksPerThread * threads;
  const std::int64_t bytes = tasks * elements * std::int64_t{sizeof(float)};
  const auto memory = allocate(bytes);
  void* const data = std::memset(memory.get(), 0, bytes);
  const std::vector<std::int64_t> sizes{elements, argument};
  Division<std::int64_t> division;
  division.tasks = tasks;
  Team team(threads);
  double fastest = HUGE_VAL;
  for (int turn = 0; turn < 10; ++turn) {
    const Stopwatch stopwatch;
    launch(team, kernel.code.entry, division, &data, sizes.data(), nullptr);
    fastest = std::min(fastest, stopwatch.seconds());
  }
  return fastest / static_cast<double>(tasks);
}

double measure_peak(const codegen::KernelStore& store, int threads, const Engine& engine) {
  // The multiply-adds of one vector in each step.
  const int sums = engine.has_tiles ? kTilesAcross * kTilesAcross * kTileSide * kTileSide
                                    : store.target().vector_registers * 3 / 4;
  const std::int64_t steps = 4'800'000 / sums;
  const auto operations =
      static_cast<double>(2 * steps * sums * engine.terms * store.target().lanes(sizeof(float)));
  const std::string probe =
      fmt::format("multiply_add_with<ts::{}, ts::{}, {}>", engine.name, engine.accumulator, sums);
  return operations / fastest_seconds(store, threads, probe, steps, 1024, engine.header);
}

double measure_peak_flops(const codegen::KernelStore& store, int threads) {
  return measure_peak(store, threads, *engines_for(store.target(), DType::f32, DType::f32).back());
}

double measure_bandwidth(const codegen::KernelStore& store, int threads) {
  const std::int64_t total =
      std::clamp<std::int64_t>(16 * store.target().l3_bytes, 1 << 28, 1 << 30);
  const std::int64_t bytes = round_up(total / (kTasksPerThread * threads), 1 << 12);
  const std::int64_t elements = bytes / std::int64_t{sizeof(float)};
  double fastest = HUGE_VAL;
  for (const int streams : {1, 2, 4, 8}) {
    const std::string probe = fmt::format("read_through<{}>", streams);
    fastest = std::min(fastest, fastest_seconds(store, threads, probe, elements, elements));
  }
  return static_cast<double>(bytes) / fastest;
}

}  // namespace

constexpr Benchmarker kCpu{.time = time_launches,
                           .most_launches = std::numeric_limits<int>::max(),
                           .most_rounds = 31,
                           .peak_flops = measure_peak_flops,
                           .peak_ops = measure_peak,
                           .bandwidth = measure_bandwidth};

}  // namespace tilestitch::autotune
