// Kernel speed and compile time, through the public interface. TILESTITCH_TUNE picks the tuning.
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

template <class Function>
void time_calls(benchmark::State& state, const Function& function, const ts::Tensor& x) {
  function(x);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(function(x));
}

void count_flops(benchmark::State& state, std::int64_t flops) {
  state.counters["FLOP"] = {static_cast<double>(flops),
                            benchmark::Counter::kIsIterationInvariantRate};
}

void gemm(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(2)});
  const ts::Tensor weight = noise({state.range(1), state.range(2)});
  const auto linear = [&](const ts::Value& v) {
    return ts::matmul(v, ts::transpose(weight, 0, 1));
  };
  time_calls(state, ts::jit(linear, {.freeze = state.range(3) != 0}), x);
  count_flops(state, 2 * x.numel() * state.range(1));
}

void attention(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(1), state.range(2)});
  time_calls(state, ts::jit([](const ts::Value& v) { return ts::attention(v, v, v); }), x);
  count_flops(state, 4 * x.numel() * state.range(1));
}

void softmax(benchmark::State& state) {
  const ts::Tensor x = noise({state.range(0), state.range(1)});
  time_calls(state, ts::jit([](const ts::Value& v) { return ts::softmax(v); }), x);
  state.SetBytesProcessed(state.iterations() * 2 * x.numel() * std::int64_t{sizeof(float)});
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
BENCHMARK(tiny_pointwise);
BENCHMARK(growth)->ArgName("operators")->UseRealTime()->Unit(benchmark::kMillisecond)->Arg(2000)->Arg(20000);
BENCHMARK(compile)->ArgName("cached")->UseRealTime()->Unit(benchmark::kMillisecond)->Arg(0)->Arg(1);
// clang-format on
