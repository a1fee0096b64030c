#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "tests/support/all_operators.h"

namespace tilestitch::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Settings settings_for(const Target& target) {
  Settings settings = plain_settings();
  settings.target = target.cpu.starts_with("x86-64") ? target.cpu : "host";
  return settings;
}

double ulps_between(float actual, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (!std::isfinite(nearest) || !std::isfinite(actual)) {
    return actual == nearest || (std::isnan(actual) && std::isnan(nearest)) ? 0 : kInfinity;
  }
  if (exact == 0 && std::signbit(actual) != std::signbit(exact)) return kInfinity;
  return std::fabs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

}  // namespace

TEST_CASE("every elementwise operator matches the interpreter on edge values") {
  const std::vector<Target> targets = runnable_targets();
  for (int dtype = 0; dtype <= static_cast<int>(DType::f64); ++dtype) {
    check_all_operators(static_cast<DType>(dtype), settings_for(targets[dtype % targets.size()]));
  }
  check_all_operators(DType::f32, settings_for(targets.front()));
}

TEST_CASE("vector math keeps its stated error bounds") {
  struct Function {
    Op op;
    double (*exact)(double);
    double bound;
  };
  const std::vector<Function> functions{{Op::exp, std::exp, 1.5}, {Op::log, std::log, 1.5},
                                        {Op::sin, std::sin, 2},   {Op::cos, std::cos, 2},
                                        {Op::tanh, std::tanh, 7}, {Op::erf, std::erf, 7}};
  // MATH_STRIDE=1 in the environment tries every f32.
  const char* wanted = std::getenv("MATH_STRIDE");
  const std::uint64_t stride = wanted != nullptr ? std::stoul(wanted) : 4099;
  constexpr std::int64_t kBatch = 1 << 20;
  Graph graph;
  const ir::Value x = input(graph, {kBatch});
  for (const Function& function : functions) graph.outputs.push_back(ops::unary(function.op, x));

  for (const Target& target : runnable_targets()) {
    const CompiledGraph compiled(graph, settings_for(target));
    std::vector<double> worst(functions.size());
    const Tensor points = Tensor::empty({kBatch});
    float* point = points.data();
    for (std::uint64_t bits = 0; bits < std::uint64_t{1} << 32;) {
      for (std::int64_t i = 0; i < kBatch; ++i, bits += stride) {
        point[i] = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      }
      const std::vector<Tensor> results = run(compiled, {points});
      for (std::size_t f = 0; f < functions.size(); ++f) {
        const float* result = results[f].data();
        for (std::int64_t i = 0; i < kBatch; ++i) {
          worst[f] = std::max(worst[f], ulps_between(result[i], functions[f].exact(point[i])));
        }
      }
    }
    for (std::size_t f = 0; f < functions.size(); ++f) {
      INFO(to_string(functions[f].op) << " on " << target.cpu);
      CHECK(worst[f] <= functions[f].bound);
    }
  }
}

TEST_CASE("a long f32 sum keeps its digits") {
  constexpr std::int64_t kCount = 3'000'001;
  Graph graph;
  graph.outputs = {ops::mean(input(graph, {kCount}), {0}, false)};
  const Tensor tenths = Tensor::from({kCount}, std::vector<float>(kCount, 0.1F));
  const float mean = run(CompiledGraph(graph, plain_settings()), {tenths})[0].data()[0];
  CHECK(std::fabs(mean - 0.1) < 1e-7);
}

}  // namespace tilestitch::test
