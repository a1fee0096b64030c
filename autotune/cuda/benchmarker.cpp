#include "autotune/benchmarker.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "runtime/cuda/module.h"
#include "runtime/strided.h"

namespace tilestitch::autotune {
namespace {

double time_launches(Device device, Team& /*team*/, const Launches& launches) {
  const cuda::Queue queue(device);
  const cuda::Owned scratch = cuda::allocate(device, launches.division.scratch_bytes);
  const auto queue_some = [&](int count) {
    for (int i = 0; i < count; ++i) {
      cuda::launch(queue.stream(), device, launches.code, launches.division.on_gpu,
                   launches.next_buffers(), launches.sizes, static_cast<char*>(scratch.get()));
    }
  };
  queue_some(1);  // The GPU is busy with this while the host queues the first that counts.
  return time_on_gpu(queue, [&] { queue_some(launches.count); }) / launches.count;
}

double fastest_on(const cuda::Queue& queue, const std::function<void()>& work) {
  double fastest = HUGE_VAL;
  for (int turn = 0; turn < 5; ++turn) fastest = std::min(fastest, time_on_gpu(queue, work));
  return fastest;
}

double tensor_core_flops(const codegen::KernelStore& store, int /*threads*/) {
  constexpr std::int64_t kFlopsOfStep = std::int64_t{2} * 16 * 16 * 16;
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
  return static_cast<double>(blocks * kWarps * kWarpsSteps * kChains * kFlopsOfStep) /
         fastest_on(queue, [&] {
           cuda::launch(queue.stream(), queue.device(), kernel.code, work, buffers, {kWarpsSteps},
                        nullptr);
         });
}

double copy_bandwidth(const codegen::KernelStore& store, int /*threads*/) {
  const Target& target = store.target();
  const cuda::Queue queue(target.device);
  const Tensor from = Tensor::empty({4 * target.l3_bytes}, DType::u8, target.device);
  const Tensor to = Tensor::empty(from.shape(), DType::u8, target.device);
  fill_bytes(from, 1);
  return static_cast<double>(2 * from.numel()) /
         fastest_on(queue, [&] { copy_elements(from, to); });
}

}  // namespace

constexpr Benchmarker kCuda{.time = time_launches,
                            .most_launches = 8,
                            .most_rounds = 5,
                            .peak_flops = tensor_core_flops,
                            .bandwidth = copy_bandwidth};

}  // namespace tilestitch::autotune
