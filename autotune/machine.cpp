#include "autotune/machine.h"

#include <algorithm>
#include <cstring>

#include <array>
#include "base/stopwatch.h"
#include "base/text.h"
#include "runtime/cpu/linker.h"
#include "runtime/cuda/module.h"
#include "runtime/memory.h"
#include "runtime/strided.h"

namespace tilestitch::autotune {
namespace {

constexpr std::int64_t kTasksPerThread = 16;

/// Each task calls `probe` on its own `elements` floats.
double fastest_seconds(const codegen::KernelStore& store, int threads, const std::string& probe,
                       std::int64_t argument, std::int64_t elements) {
  const std::string source = fmt::format(
      "// {0}\n#define TS_LANES {1}\n#include \"kernels/cpu/probes.h\"\nusing ts::i64;\n"
      "extern \"C\" void {2}(float* const* data, const i64* sizes, i64 first, i64 last) {{\n"
      "  for (i64 task = first; task < last; ++task) ts::{0}(*data + task * sizes[0], sizes[1]);\n"
      "}}\n",
      probe, store.target().lanes(sizeof(float)), kKernelSymbol);
  const ReadyKernel kernel = store.load({{source, Division<Sym>()}}).front();
  const std::int64_t tasks = kTasksPerThread * threads;
  const std::int64_t bytes = tasks * elements * std::int64_t{sizeof(float)};
  const auto memory = allocate(bytes);
  void* const data = std::memset(memory.get(), 0, bytes);
  const std::vector<std::int64_t> sizes{elements, argument};
  Division<std::int64_t> division;
  division.tasks = tasks;
  Team team(threads);
  double fastest = 1e9;
  for (int turn = 0; turn < 10; ++turn) {
    const Stopwatch stopwatch;
    launch(team, kernel.code.entry, division, &data, sizes.data(), nullptr);
    fastest = std::min(fastest, stopwatch.seconds());
  }
  return fastest / static_cast<double>(tasks);
}

double fastest_on(const cuda::Queue& queue, const std::function<void()>& work) {
  double fastest = 1e9;
  for (int turn = 0; turn < 5; ++turn) fastest = std::min(fastest, time_on_gpu(queue, work));
  return fastest;
}

double tensor_core_flops(const codegen::KernelStore& store) {
  constexpr int kChains = 4;
  constexpr int kWarps = 16;
  constexpr int kThreads = 32 * kWarps;
  constexpr std::int64_t kWarpsSteps = 2000;
  const std::int64_t blocks = store.target().multiprocessors;
  const std::string source = fmt::format(
      "// multiply_add\n#define TS_INDEX i32\n#include \"kernels/cuda/probes.h\"\n"
      "extern \"C\" __global__ void {}(float* data, ts::i64 steps, char*, ts::Faults) {{\n"
      "  ts::multiply_add<{}>(data, steps);\n}}\n",
      cuda::function_name(0), kChains);
  Division<Sym> division;
  division.on_gpu.grids.push_back({blocks, kThreads});
  const ReadyKernel kernel = store.load({{source, division}}).front();
  const cuda::Queue queue(store.target().device);
  const Tensor totals = Tensor::empty({blocks, kThreads}, DType::f32, queue.device());
  const std::array buffers{totals.raw_data()};
  const auto work = evaluate(division.on_gpu, {});
  return static_cast<double>(blocks * kWarps * kWarpsSteps * kChains * 2 * 16 * 16 * 16) /
         fastest_on(queue, [&] {
           cuda::launch(queue.stream(), queue.device(), kernel.code, work, buffers, {kWarpsSteps},
                        nullptr);
         });
}

double copy_bandwidth(const Target& target) {
  const cuda::Queue queue(target.device);
  const Tensor from = Tensor::empty({4 * target.l3_bytes}, DType::u8, target.device);
  const Tensor to = Tensor::empty(from.shape(), DType::u8, target.device);
  fill_bytes(from, 1);
  return static_cast<double>(2 * from.numel()) /
         fastest_on(queue, [&] { copy_elements(from, to); });
}

}  // namespace

double measure_peak_flops(const codegen::KernelStore& store, int threads) {
  if (store.target().is_gpu()) return tensor_core_flops(store);
  constexpr std::int64_t kSteps = 200'000;
  const int chains = store.target().vector_registers * 3 / 4;
  const auto flops = static_cast<double>(2 * kSteps * chains * store.target().lanes(sizeof(float)));
  return flops /
         fastest_seconds(store, threads, fmt::format("multiply_add<{}>", chains), kSteps, 1024);
}

double measure_bandwidth(const codegen::KernelStore& store, int threads) {
  if (store.target().is_gpu()) return copy_bandwidth(store.target());
  const std::int64_t total =
      std::clamp<std::int64_t>(16 * store.target().l3_bytes, 1 << 28, 1 << 30);
  const std::int64_t bytes = round_up(total / (kTasksPerThread * threads), 1 << 12);
  const std::int64_t elements = bytes / std::int64_t{sizeof(float)};
  double fastest = 1e9;
  for (const int streams : {1, 2, 4, 8}) {
    const std::string probe = fmt::format("read_through<{}>", streams);
    fastest = std::min(fastest, fastest_seconds(store, threads, probe, elements, elements));
  }
  return static_cast<double>(bytes) / fastest;
}

}  // namespace tilestitch::autotune
