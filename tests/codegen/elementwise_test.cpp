#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Number> edge_values(DType dtype) {
  std::vector<Number> values{lowest(dtype), highest(dtype)};
  for (const double value : {0.0, 1.0, -1.0, 2.0, 7.0, -3.0, 31.0, 64.0, 127.0})
    values.emplace_back(value);
  if (is_float(dtype))
    values.insert(values.end(), {-0.0, 0.5, -2.5, 1e-40, 3e9, -1e30, std::nan("")});
  return values;
}

Settings settings_for(const Target& target) {
  Settings settings = plain_settings();
  settings.target = target.cpu.starts_with("x86-64") ? target.cpu : "host";
  return settings;
}

/// Every operator that takes `dtype`, and every cast, on every pair of edge values.
void check_all_operators(DType dtype, const Target& target) {
  INFO(to_string(dtype) << " on " << target.cpu);
  const std::vector<Number> edges = edge_values(dtype);
  const auto count = std::ssize(edges);
  const Tensor values = Tensor::empty({count}, dtype);
  for (std::int64_t i = 0; i < count; ++i) write_element(values.raw_data(), dtype, i, edges[i]);

  Graph graph;
  const ir::Value b = input(graph, {count}, dtype);
  const ir::Value a = ops::reshape(b, {count, 1});
  const ir::Value nonzero = ops::where(ops::cast(b, DType::boolean), b, ops::like(b, 1.0));
  for (int code = 0; code < static_cast<int>(Op::select); ++code) {
    const ir::OpInfo& op = info(static_cast<Op>(code));
    if (op.family != ir::Family::elementwise || op.op == Op::cast || !op.accepts(dtype)) continue;
    if (op.op == Op::threefry && dtype != DType::i64) continue;
    const bool can_fault = is_integer(dtype) && (op.op == Op::div || op.op == Op::rem);
    graph.outputs.push_back(op.arity == 1 ? ops::unary(op.op, b)
                                          : ops::elementwise(op.op, {a, can_fault ? nonzero : b}));
  }
  for (int to = 0; to <= static_cast<int>(DType::f64); ++to) {
    graph.outputs.push_back(ops::cast(b, static_cast<DType>(to)));
  }
  // Joined by dtype, they take few kernels to compile.
  std::map<DType, std::vector<ir::Value>> by_dtype;
  for (const ir::Value& output : std::exchange(graph.outputs, {})) {
    by_dtype[output.dtype()].push_back(ops::expand(output, {1, count, count}));
  }
  for (const auto& [unused, parts] : by_dtype) graph.outputs.push_back(ops::concat(parts, 0));

  Host host;
  const double one_step = dtype == DType::bf16 ? 0x1p-7 : 0x1p-10;
  check_close(run(CompiledGraph(graph, settings_for(target)), {values}),
              ir::interpret(graph, {values}, {}, host), is_half(dtype) ? one_step : 1e-6);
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
    check_all_operators(static_cast<DType>(dtype), targets[dtype % targets.size()]);
  }
  check_all_operators(DType::f32, targets.front());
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
