// Memory and code must outlast the work that uses them. ctest runs these again without pools.
#include <thread>

#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

namespace driver = cuda::driver;

/// A real driver does not tell.
std::uint64_t bytes_in_use() {
  return SIMULATOR(read_counters) != nullptr ? counters().live_bytes : 0;
}

/// As cudaStreamCreate makes it: it is ordered with the default stream.
cuda::Owned new_blocking_stream() {
  cuda::Handle stream = nullptr;
  driver::create_stream(&stream, 0);
  return cuda::own(Device::cuda(), stream, [](cuda::Handle it) { driver::destroy_stream(it); });
}

Value sum_of_softmax(const Value& x) { return sum(softmax(x, 1), {0}); }

}  // namespace

TEST_CASE("code and weights that are dropped during a recording wait for their launches",
          "[memory]") {
  if (!has_gpus()) return;
  const cuda::Queue queue(Device::cuda());
  const cuda::Owned working = cuda::new_stream(queue.device());
  const cuda::Owned recording = cuda::new_stream(queue.device());
  const UseStream use(queue.device(), working.get());
  const Tensor weight = filled({16, 16}, 1);
  const Tensor x = on_gpu(filled({9, 16}, 1));
  const std::uint64_t before = bytes_in_use();
  Options frozen = options();
  frozen.freeze = true;
  std::optional compiled = jit([&](const Value& it) { return matmul(it, weight * 0.5); }, frozen);
  Tensor result = (*compiled)(x);

  cuda::Handle graph = nullptr;
  driver::begin_capture(recording.get(), driver::kCaptureThisThread);
  compiled.reset();
  if (driver::end_capture.attempt(recording.get(), &graph) == 0) driver::destroy_graph(graph);
  CHECK(result.to_vector() == Floats(144, 8));
  result = {};
  cuda::release_idle_memory(queue.device());
  CHECK(bytes_in_use() == before);
}

TEST_CASE("a caller records a call into a CUDA graph, which keeps its memory", "[memory]") {
  if (!has_gpus()) return;
  constexpr int kCaptureGlobally = 0;
  const cuda::Queue queue(Device::cuda());
  const cuda::Owned stream = new_blocking_stream();
  const auto compiled = jit(sum_of_softmax, options());
  const Tensor x = on_gpu(noise({6, 40}));
  compiled(x);
  const std::uint64_t before = bytes_in_use();
  std::vector<Tensor> older{on_gpu(counting({3}))};
  const UseStream use(queue.device(), stream.get());
  older.push_back(on_gpu(counting({3})));

  cuda::Handle graph = nullptr;
  cuda::Handle instance = nullptr;
  driver::begin_capture(stream.get(), kCaptureGlobally);
  Tensor result = compiled(x);
  older.clear();
  check_throws([&] { cuda::for_any_stream(queue.device(), {}); }, {"call once before recording"});
  driver::end_capture(stream.get(), &graph);
  driver::instantiate_graph(&instance, graph, 0);
  driver::destroy_graph(graph);
  for (int launch = 0; launch < 2; ++launch) {
    copy_elements(noise({6, 40}), x);
    driver::launch_graph(instance, stream.get());
    CHECK(result.to_vector() == compiled(x).to_vector());
  }
  result = {};
  driver::launch_graph(instance, stream.get());
  driver::destroy_instance(instance);
  cuda::finish(queue.device());
  compiled(x);
  CHECK(bytes_in_use() == before);
}

TEST_CASE("a tensor of one thread's own stream may be dropped by another", "[memory]") {
  if (!has_gpus()) return;
  const auto compiled = jit(sum_of_softmax, options());
  const Tensor values = noise({6, 40});
  const Floats expected = compiled(on_gpu(values)).to_vector();
  const UseStream own(Device::cuda(), std::bit_cast<void*>(driver::kStreamOfThread));
  Tensor x = on_gpu(values);
  const Tensor result = compiled(x);
  std::jthread([&] { x = {}; }).join();
  CHECK(result.to_vector() == expected);
}

}  // namespace tilestitch::test
