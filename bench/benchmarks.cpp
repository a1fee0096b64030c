// Kernels, collectives and compile time, through the public interface. TILESTITCH_TUNE applies.
#include <benchmark/benchmark.h>
#include <tilestitch/tilestitch.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>

namespace ts = tilestitch;

namespace {

ts::Tensor noise(const ts::Sizes& shape) {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const ts::Tensor tensor = ts::Tensor::empty(shape);
  std::generate_n(tensor.data(), tensor.numel(), [&] { return uniform(random); });
  return tensor;
}

template <class Function, class Argument>
void time_calls(benchmark::State& state, const Function& function, const Argument& x) {
  function(x);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(function(x));
}

/// "floor" is the share of the time that the measured FMA peak or bandwidth accounts for.
void count_work(benchmark::State& state, std::int64_t flops, std::int64_t elements) {
  static const ts::Limits limits = ts::measure_limits();
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  const std::int64_t bytes = elements * std::int64_t{sizeof(float)};
  state.SetBytesProcessed(state.iterations() * bytes);
  if (flops > 0) state.counters["FLOP"] = {static_cast<double>(flops), kRate};
  state.counters["floor"] = {std::max(static_cast<double>(flops) / limits.flops_per_second,
                                      static_cast<double>(bytes) / limits.bytes_per_second),
                             kRate};
}

void gemm(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(2)});
  const ts::Tensor weight = noise({state.range(1), state.range(2)});
  const auto linear = [&](const ts::Value& v) {
    return ts::matmul(v, ts::transpose(weight, 0, 1));
  };
  time_calls(state, ts::jit(linear, {.freeze = state.range(3) != 0}), x);
  count_work(state, 2 * x.numel() * state.range(1),
             x.numel() + weight.numel() + state.range(0) * state.range(1));
}

void attention(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(1), state.range(2)});
  time_calls(state, ts::jit([](const ts::Value& v) { return ts::attention(v, v, v); }), x);
  count_work(state, 4 * x.numel() * state.range(1), 2 * x.numel());
}

void softmax(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(1)});
  time_calls(state, ts::jit([](const ts::Value& v) { return ts::softmax(v); }), x);
  count_work(state, 0, 2 * x.numel());
}

/// Between two ranks that are threads. Each has a row, and both get the whole of the result.
template <class Function>
void time_collective(benchmark::State& state, const Function& function) {
  const ts::Mesh mesh(ts::Sizes{2});
  const auto x = ts::distribute_tensor(noise({2, state.range(0)}), mesh, {ts::Shard{0}});
  time_calls(state, ts::spmd(function, mesh, {.outputs = {{ts::Replicate{}}}}), x);
}

void all_reduce(benchmark::State& state) {
  time_collective(state, [](const ts::Value& v) { return ts::sum(v, ts::Sizes{0}); });
}

void all_gather(benchmark::State& state) {
  time_collective(state, [](const ts::Value& v) { return ts::relu(v); });
}

/// The whole cost of a call.
void tiny_pointwise(benchmark::State& state) {
  const ts::Tensor x = noise({64});
  const auto function =
      ts::jit([](const ts::Value& a, const ts::Value& b) { return ts::relu(a * b + 1); });
  function(x, x);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(function(x, x));
}

/// From tracing to linked code, for a chain of equal layers with about that many operators.
void growth(benchmark::State& state) {
  const ts::Tensor x = noise({64, 64});
  const auto chain = [&](ts::Value v) {
    const ts::Value weight = v;
    for (int i = 0; i < state.range(0) / 5; ++i)
      v = ts::softmax(ts::gelu(ts::matmul(v, weight)) * 2 + v);
    return v;
  };
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(ts::jit(chain, {.tune = ts::Tune::off}).explain(x));
  }
}

/// From tracing to linked code, for a product with its epilogue, a softmax and attention.
void compile(benchmark::State& state) {
  const bool is_cached = state.range(0) != 0;
  const auto cache =
      std::filesystem::temp_directory_path() / ("tilestitch-bench-" + std::to_string(getpid()));
  const ts::Tensor x = noise({256, 256});
  const auto compile_once = [&] {
    const auto layer = [](const ts::Value& v) {
      return ts::softmax(ts::attention(ts::gelu(ts::matmul(v, v)), v, v));
    };
    benchmark::DoNotOptimize(
        ts::jit(layer, {.tune = ts::Tune::off, .cache_dir = cache}).explain(x));
  };
  compile_once();
  for ([[maybe_unused]] auto iteration : state) {
    if (!is_cached) std::filesystem::remove_all(cache);
    compile_once();
  }
  std::filesystem::remove_all(cache);
}

}  // namespace

// clang-format off
BENCHMARK(gemm)->ArgNames({"m", "n", "k", "frozen"})->UseRealTime()->Unit(benchmark::kMicrosecond)
    ->ArgsProduct({{1024}, {1024}, {1024}, {0, 1}})
    ->ArgsProduct({{128}, {3072}, {768}, {0, 1}})
    ->ArgsProduct({{197}, {1000}, {333}, {0, 1}});
BENCHMARK(attention)->ArgNames({"heads", "tokens", "width"})->UseRealTime()->Unit(benchmark::kMicrosecond)
    ->Args({12, 512, 64})->Args({96, 64, 32});
BENCHMARK(softmax)->ArgNames({"rows", "columns"})->UseRealTime()->Unit(benchmark::kMicrosecond)
    ->Args({1024, 1000})->Args({16384, 50})->Args({16, 50257});
BENCHMARK(all_reduce)->ArgName("elements")->UseRealTime()->Unit(benchmark::kMicrosecond)->Arg(1 << 10)->Arg(1 << 20);
BENCHMARK(all_gather)->ArgName("elements")->UseRealTime()->Unit(benchmark::kMicrosecond)->Arg(1 << 10)->Arg(1 << 20);
BENCHMARK(tiny_pointwise);
BENCHMARK(growth)->ArgName("operators")->UseRealTime()->Unit(benchmark::kMillisecond)->Arg(2000)->Arg(20000);
BENCHMARK(compile)->ArgName("cached")->UseRealTime()->Unit(benchmark::kMillisecond)->Arg(0)->Arg(1);
// clang-format on
