#include <thread>

#include "runtime/cuda/gpu.h"
#include "runtime/strided.h"
#include "tests/cuda/replaying.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

Value two_kernels(const Value& x) { return sum(softmax(x, 1), {0}); }

Tensor view(const Tensor& base, std::int64_t offset, const Sizes& shape, const Sizes& strides) {
  return Tensor::borrow(static_cast<char*>(base.raw_data()) + offset * size_of(base.dtype()),
                        base.dtype(), shape, strides, base.owner(), base.device());
}

}  // namespace

TEST_CASE("tensors are copied to, from and between GPUs in any layout") {
  if (!has_gpus()) return;
  const Tensor all = counting({600});
  const Device last = Device::cuda(cuda_device_count() - 1);
  const std::vector<std::pair<Sizes, Sizes>> layouts{
      {{}, {}}, {{7, 9}, {1, 7}}, {{4, 5}, {0, -3}}, {Sizes(7, 2), {1, 3, 7, 15, 31, 63, 127}}};
  for (const auto& [shape, strides] : layouts) {
    const Floats expected = view(all, 20, shape, strides).to_vector();
    const Tensor there = view(on_gpu(all), 20, shape, strides);
    CHECK(there.to_vector() == expected);
    CHECK(there.clone().to(last).to_vector() == expected);
    CHECK(on_gpu(view(all, 20, shape, strides)).to_vector() == expected);
  }
  check_throws([&] { on_gpu(all).data(); }, {"cannot read f32[600] on cuda:0"});
  check_throws([&] { all.to(Device::cuda(99)); }, {"no cuda:99"});
}

TEST_CASE("tensors on a GPU choose the target, and need not be aligned") {
  if (!has_gpus()) return;
  const auto add_twice =
      jit([](const Value& x, const Value& y) { return (x += y) + y; }, options());
  const Tensor all = on_gpu(counting({9}));
  const Tensor result = add_twice(view(all, 1, {8}, {1}), filled({8}, 1));
  CHECK(result.device() == Device::cuda());
  CHECK(result.to_vector() == Floats{3, 4, 5, 6, 7, 8, 9, 10});
  CHECK(all.to_vector() == Floats{0, 2, 3, 4, 5, 6, 7, 8, 9});
}

TEST_CASE("a bad index throws, changes no later tensor, and leaves the GPU working") {
  if (!has_gpus()) return;
  const auto step = jit(
      [](const Value& table, const Value& ids, const Value& total) {
        total += sum(softmax(embedding(table, ids), 1), {0});
        return ids / 2;
      },
      options());
  const Tensor table = on_gpu(filled({5, 2}, 1));
  const Tensor total = on_gpu(filled({2}, 0));
  step(table, on_gpu(integers({0, 4})), total);
  check_throws<IndexError>([&] { step(table, on_gpu(integers({0, 7})), total); },
                           {"index 7", "size 5", "runtime_test.cpp"});
  CHECK(total.to_vector() == Floats{1, 1});
  step(table, on_gpu(integers({1, 2})), total);
  CHECK(total.to_vector() == Floats{2, 2});

  Graph graph;
  const ir::Value x = input(graph, {2}, DType::i64);
  graph.outputs = {ops::remainder(x, x)};
  check_throws([&] { run(CompiledGraph(graph, gpu_settings()), {integers({1, 0})}); },
               {"division by zero"});
}

TEST_CASE("branches, loops and sizes that depend on data run on a GPU") {
  if (!has_gpus()) return;
  const auto function = [](const Value& x) {
    const Value picked =
        cond(amin(x, {0}) > 0, [&] { return Values{x}; }, [&] { return Values{-x}; })[0];
    return masked_select(picked, picked < -2) * 2;
  };
  CHECK(jit(function, options())(on_gpu(counting({6}))).to_vector() == Floats{-6, -8, -10});
  CHECK(jit(function, gpu_options())(counting({2})).shape() == Sizes{0});
}

TEST_CASE("threads call one program on streams of their own") {
  if (!has_gpus()) return;
  const Tensor weight = noise({16, 16});
  const auto function = [&](const Value& x) { return two_kernels(matmul(x, weight * 0.25)); };
  Options frozen = gpu_options();
  frozen.freeze = true;
  const auto compiled = jit(function, frozen);
  const std::vector<Tensor> inputs{noise({9, 16}), noise({9, 16}), noise({9, 16})};
  std::vector<Tensor> results(inputs.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      threads.emplace_back([&, i] {
        const cuda::Owned stream = cuda::new_stream(Device::cuda());
        const UseStream use(Device::cuda(), stream.get());
        for (int call = 0; call < 5; ++call) results[i] = compiled(on_gpu(inputs[i])).to({});
      });
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    check_close({results[i]}, {compiled(inputs[i])}, 0);
}

TEST_CASE("launches that repeat are replayed as a CUDA graph, on new data and with their faults") {
  if (!has_simulator()) return;
  const WithoutGuardPages unguarded;
  Graph graph;
  const ir::Value table = input(graph, {6, 40});
  const ir::Value rows = ops::index(table, {input(graph, {3}, DType::i64)}, false);
  graph.outputs = {ops::reduce(Op::add, ops::softmax(rows, 1), {0}, false)};
  Settings settings = gpu_settings();
  const CompiledGraph plain(graph, settings);
  settings.cuda_graphs = true;
  const CompiledGraph replaying(graph, settings);

  const std::vector<Tensor> inputs{on_gpu(noise({6, 40})), on_gpu(integers({5, 0, 2}))};
  RecyclingHost host;
  Bindings none;
  for (int call = 0; call < 4; ++call) {
    copy_elements(noise({6, 40}), inputs[0]);
    const std::vector<Tensor> expected = run(plain, inputs);
    const SimulatorCounters before = counters();
    check_close(replaying.run(inputs, {}, none, host, 0), expected, 0);
    CHECK(counters().graph_launches - before.graph_launches == (call < 1 ? 0 : 1));
    CHECK(counters().kernel_launches - before.kernel_launches == (call < 2 ? 2 : 0));
  }
  copy_elements(integers({5, 6, 2}), inputs[1]);
  check_throws<IndexError>([&] { replaying.run(inputs, {}, none, host, 0); }, {"index 6"});
}

TEST_CASE("a call that runs out of memory says so, and leaks nothing") {
  if (!has_simulator()) return;
  const auto compiled = jit(two_kernels, options());
  const Tensor x = on_gpu(noise({6, 40}));
  const Floats expected = compiled(x).to_vector();
  const std::uint64_t before = counters().live_bytes;
  SIMULATOR(fail_next_allocation)();
  check_throws<Error>([&] { compiled(x); }, {"out of memory", "cuda:0"});
  CHECK(compiled(x).to_vector() == expected);
  CHECK(counters().live_bytes == before);
}

TEST_CASE("a profile has the GPU's time for each kernel") {
  if (!has_gpus()) return;
  const auto compiled = jit(two_kernels, gpu_options());
  Profile profile;
  compiled(noise({6, 40}));
  profile.stop();
  REQUIRE(profile.kernels().size() == 2);
  CHECK(profile.kernels().back().seconds > 0);
}

}  // namespace tilestitch::test
