#include <cmath>
#include <functional>
#include <random>

#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

using Function = std::function<Value(const Values&)>;

/// Compares with central differences, along a random weighting of the result's elements.
void check_gradients(const Function& function, const std::vector<Sizes>& shapes) {
  std::mt19937 random(5);
  std::vector<Tensor> points;
  for (const Sizes& shape : shapes) {
    const Tensor& point = points.emplace_back(Tensor::empty(shape, DType::f64));
    std::generate_n(point.data<double>(), point.numel(),
                    [&] { return std::normal_distribution()(random); });
  }
  const auto loss = [&](const Values& x) {
    const Value y = reshape(function(x), {-1});
    return sum(y * cos(cast(arange(y.size(0)), DType::f64)), {0});
  };
  const auto value = jit(loss, options());
  const auto gradients = jit([&](const Values& x) { return grad(loss(x), x); }, options())(points);
  constexpr double kStep = 1e-6;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const Tensor expected = Tensor::empty(shapes[i], DType::f64);
    for (std::int64_t j = 0; j < expected.numel(); ++j) {
      const auto at = [&](double shift) {
        const double old =
            std::exchange(points[i].data<double>()[j], points[i].data<double>()[j] + shift);
        const double result = value(points).data<double>()[0];
        points[i].data<double>()[j] = old;
        return result;
      };
      expected.data<double>()[j] = (at(kStep) - at(-kStep)) / (2 * kStep);
    }
    check_close({gradients[i]}, {expected}, 1e-6);
  }
}

}  // namespace

TEST_CASE("gradients of elementwise operators match finite differences") {
  check_gradients(
      [](const Values& x) {
        const Value positive = abs(x[0]) + 0.5;
        return concat(
            {exp(x[0]) * x[1] - x[1] / positive, log(positive) + sqrt(positive) + rsqrt(positive),
             tanh(x[0]) + erf(x[0]) + sin(x[0]) * cos(x[1]), pow(positive, x[1]) + pow(x[0], 3),
             maximum(x[0], x[1]) - minimum(x[0], 0.2), where(x[0] > 0, x[1], -x[0]),
             relu(x[0]) + sigmoid(x[0]) + silu(x[0]) + gelu(x[0]) + floor(x[0])},
            0);
      },
      {{3, 4}, {4}});
}

TEST_CASE("gradients of views, indexing and reductions match finite differences") {
  check_gradients(
      [](const Values& x) {
        const Value places = constant(Tensor::from<std::int64_t>({3}, {2, 0, 2}));
        const Value updated = clone(x[0]);
        narrow(updated, 1, 1, 2) *= narrow(x[0], 1, 0, 2);
        Values parts{embedding(x[0], places),
                     index_copy(x[0], 0, arange(1) + 1, x[1]),
                     updated,
                     permute(broadcast_to(x[1], {2, 3, 4}), {2, 0, 1}),
                     cumsum(x[0], 1),
                     amax(x[0], {0}),
                     mean(x[0], {1}),
                     amin(x[0], {0, 1}),
                     sort(x[0], 0).first,
                     topk(x[0], 2).first,
                     masked_select(x[0], x[0] > 0)};
        for (Value& part : parts) part = reshape(part, {-1});
        return concat(parts, 0);
      },
      {{3, 4}, {1, 4}});
}

TEST_CASE("gradients of layers match finite differences") {
  check_gradients(
      [](const Values& x) {
        return log_softmax(layer_norm(matmul(x[0], x[1]), x[2], x[2] * 2)) +
               softmax(rms_norm(x[2], x[2]));
      },
      {{2, 3, 4}, {4, 5}, {5}});
  check_gradients(
      [](const Values& x) { return attention(x[0], x[1], x[2], {.mask = x[3], .causal = true}); },
      {{4, 3, 2}, {2, 3, 2}, {2, 3, 5}, {3, 3}});
  const auto attend = [](const Values& x) { return attention(x[0], x[1], x[2], {.causal = true}); };
  check_gradients(attend, {{4, 3, 2}, {2, 4, 2}, {2, 4, 5}});
  check_gradients([&](const Values& x) { return grad(sin(attend(x)), {x[1]})[0]; },
                  {{3, 2}, {3, 2}, {3, 2}});
  check_gradients(
      [](const Values& x) {
        const Value y = convolution(x[0], x[1], {.stride = 2, .padding = 2, .dilation = 2}, 2);
        return max_pool(y, {2, 2}) + average_pool(y, {2, 2});
      },
      {{2, 4, 6, 5}, {6, 2, 3, 2}});
}

TEST_CASE("gradients pass through cond and through gradients, but not through detach") {
  check_gradients(
      [](const Values& x) {
        const Value slope = grad(sin(x[0]) * x[0], {x[0]})[0];
        return cond(
            sum(x[0], {0}) < 99, [&] { return Values{slope * x[0]}; },
            [&] { return Values{slope}; })[0];
      },
      {{5}});
  const auto gradients =
      jit([](const Value& x, const Value& unused) { return grad(x * detach(x), {x, unused}); },
          options());
  CHECK(gradients(floats({3}), floats({1}))[0].to_vector() == Floats{3});
  CHECK(gradients(floats({3}), floats({1}))[1].to_vector() == Floats{0});
  check_throws([&] { gradients(floats({3}), integers({1})); }, {"i64[1] is not a float"});
}

TEST_CASE("a gradient whose path is hidden is refused, not zero") {
  const auto after_update = [](const Value& p) {
    const Values w = split(p, 0, {1, 1});
    const Value y = w[0] * w[1];
    w[0] -= grad(y, {w[0]})[0];
    return grad(y, {w[1]});
  };
  check_throws([&] { trace(after_update, {}, floats({1, 2})); }, {"updated in place since"});
  const auto within_cond = [](const Value& x) {
    const Value y = x * x;
    return cond(x, [&] { return grad(y, {x}); }, [&] { return Values{x}; });
  };
  check_throws([&] { trace(within_cond, {}, floats({1})); }, {"must be computed there too"});
}

}  // namespace tilestitch::test
