#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "base/text.h"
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
  if (nearest == 0 && std::signbit(actual) != std::signbit(exact)) return kInfinity;
  return std::fabs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

struct MathFunction {
  Op op;
  double (*exact)(double, double);
  double bound;  ///< As docs/numerics.md states it.
};

template <double (*Function)(double)>
double of_first(double x, double /*unused*/) {
  return Function(x);
}

constexpr auto kMathFunctions = std::to_array<MathFunction>({
    {Op::exp, of_first<std::exp>, 1.5},
    {Op::log, of_first<std::log>, 1.5},
    {Op::sin, of_first<std::sin>, 2},
    {Op::cos, of_first<std::cos>, 2},
    {Op::tanh, of_first<std::tanh>, 7},
    {Op::erf, of_first<std::erf>, 7},
    {Op::expm1, of_first<std::expm1>, 2},
    {Op::log1p, of_first<std::log1p>, 2},
    {Op::log2, of_first<std::log2>, 2},
    {Op::log10, of_first<std::log10>, 1.5},
    {Op::tan, of_first<std::tan>, 1},
    {Op::asin, of_first<std::asin>, 2.5},
    {Op::acos, of_first<std::acos>, 1.5},
    {Op::atan, of_first<std::atan>, 2},
    {Op::sinh, of_first<std::sinh>, 2.5},
    {Op::cosh, of_first<std::cosh>, 2},
    {Op::asinh, of_first<std::asinh>, 2.5},
    {Op::acosh, of_first<std::acosh>, 2.5},
    {Op::atanh, of_first<std::atanh>, 2.5},
    {Op::pow, std::pow, 0.51},
    {Op::atan2, std::atan2, 2},
    {Op::rem, std::fmod, 0},
});

/// The error, in ulps, that a function may have at two operands with this exact result.
using Allowance = double (*)(const MathFunction&, float a, float b, double exact);

double stated_bound(const MathFunction& it, float /*a*/, float /*b*/, double /*exact*/) {
  return it.bound;
}

/// Results at zeros and infinities are correctly rounded. A power or a logarithm that f32 can hold
/// is exact.
double bound_at_edge(const MathFunction& it, float a, float b, double exact) {
  const auto is_special = [](float x) { return x == 0 || std::isinf(x); };
  if (is_special(a) || (info(it.op).arity == 2 && is_special(b))) return 0.5;
  const bool is_held = exact == static_cast<float>(exact);
  return is_held && (it.op == Op::pow || it.op == Op::log2 || it.op == Op::log10) ? 0 : it.bound;
}

/// Every function that has vector code, compiled for each vector width that runs here.
class MathKernels {
 public:
  static constexpr std::int64_t kBatch = 1 << 14;

  MathKernels() {
    const ir::Value a = input(graph_, {kBatch});
    const ir::Value b = input(graph_, {kBatch});
    for (const MathFunction& it : kMathFunctions) {
      graph_.outputs.push_back(info(it.op).arity == 1 ? ops::unary(it.op, a)
                                                      : ops::elementwise(it.op, {a, b}));
    }
    for (const Target& target : runnable_targets())
      compiled_.try_emplace(target.vector_bytes, graph_, settings_for(target));
  }

  void check(const std::vector<float>& a, const std::vector<float>& b, Allowance allowed) const {
    std::map<int, std::vector<Tensor>> results;
    for (const auto& [bytes, compiled] : compiled_)
      results[bytes] = run(compiled, {Tensor::from({kBatch}, a), Tensor::from({kBatch}, b)});
    std::vector<double> exact(kBatch);
    for (std::size_t f = 0; f < kMathFunctions.size(); ++f) {
      const MathFunction& it = kMathFunctions[f];
      std::ranges::transform(a, b, exact.begin(), it.exact);
      for (const auto& [bytes, outputs] : results) {
        const float* result = outputs[f].data();
        const auto is_close = [&](std::int64_t i) {
          return ulps_between(result[i], exact[i]) <= allowed(it, a[i], b[i], exact[i]);
        };
        std::int64_t i = 0;
        while (i + 1 < kBatch && is_close(i)) ++i;
        INFO(fmt::format("{}({}, {}) is {} in vectors of {} bytes", it.op, a[i], b[i], result[i],
                         bytes));
        CHECK(is_close(i));
      }
    }
  }

 private:
  Graph graph_;
  std::map<int, CompiledGraph> compiled_;
};

std::vector<float> math_edges() {
  using Range = std::numeric_limits<float>;
  std::vector<float> edges{
      0, Range::infinity(), Range::quiet_NaN(), Range::denorm_min(), Range::min(), Range::max()};
  edges.insert(edges.end(), {0.5F, 1, 2, 2.5F, 3, 7, 10, 1000, 1e10F, 127, 128, 149, 150});
  edges.insert(edges.end(), {0.99999994F, 1.0000001F});
  edges.insert(edges.end(), {88.72283F, 88.72284F});  // Between these, expm1 overflows.
  edges.insert(edges.end(), {89.41598F, 89.41599F});  // And between these, sinh and cosh.
  edges.insert(edges.end(), {8388607.5F, 16777215});  // The last fraction, and the last odd number.
  std::ranges::transform(std::vector(edges), std::back_inserter(edges), std::negate{});
  return edges;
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
  const MathKernels kernels;
  std::vector<float> a(MathKernels::kBatch);
  std::vector<float> b(MathKernels::kBatch);
  const std::vector<float> edges = math_edges();
  for (std::size_t i = 0; i < edges.size() * edges.size(); ++i) {
    a.at(i) = edges[i / edges.size()];
    b.at(i) = edges[i % edges.size()];
  }
  kernels.check(a, b, bound_at_edge);

  // MATH_STRIDE=1 in the environment tries every f32.
  const char* wanted = std::getenv("MATH_STRIDE");
  const std::uint64_t stride = wanted != nullptr ? std::stoul(wanted) : 4099;
  std::mt19937 random(0);
  std::uniform_real_distribution<float> exponent(-150, 130);
  for (std::uint64_t bits = 0; bits < std::uint64_t{1} << 32;) {
    for (std::size_t i = 0; i < a.size(); ++i, bits += stride) {
      a[i] = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      // With any second operand, most powers and quotients would be 0 or infinite.
      const float power = exponent(random) / std::log2(std::fabs(a[i]));
      const std::array choices{std::bit_cast<float>(static_cast<std::uint32_t>(random())), power,
                               std::round(power), a[i] * std::exp2(exponent(random) / 6)};
      // One large quotient sends a whole vector of `rem` to the C library, so choices come in runs.
      b[i] = choices.at(i / 256 % choices.size());
    }
    kernels.check(a, b, stated_bound);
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
