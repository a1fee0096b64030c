// Trains a small network to tell the points inside a circle from those outside. One compiled step
// draws a batch, runs forward and backward, and updates the weights in place.
#include <tilestitch/tilestitch.h>

#include <iostream>
#include <vector>

namespace ts = tilestitch;

namespace {

constexpr std::int64_t kHidden = 32;

ts::Value logits_of(const ts::Values& weights, const ts::Value& points) {
  const ts::Value hidden = ts::tanh(ts::matmul(points, weights[0]) + weights[1]);
  return ts::matmul(hidden, weights[2]) + weights[3];
}

/// Points, and for each its class as a column.
std::pair<ts::Value, ts::Value> draw_batch(std::int64_t count) {
  const ts::Value points = ts::randn({count, 2});
  return {points, ts::cast(ts::sum(points * points, {1}, true) < 1.4, ts::DType::i64)};
}

ts::Value train_step(const ts::Values& weights) {
  const auto [points, classes] = draw_batch(128);
  const ts::Value likelihoods = ts::gather(ts::log_softmax(logits_of(weights, points)), 1, classes);
  const ts::Value loss = -ts::mean(likelihoods, {0, 1});
  const ts::Values gradients = ts::grad(loss, weights);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.3 * gradients[i];
  return loss;
}

ts::Value accuracy_of(const ts::Values& weights) {
  const auto [points, classes] = draw_batch(10'000);
  const ts::Value is_right = ts::equal(ts::argmax(logits_of(weights, points), 1, true), classes);
  return ts::mean(ts::cast(is_right, ts::DType::f32), {0, 1});
}

}  // namespace

int main() try {
  ts::manual_seed(0);
  const std::vector<ts::Tensor> weights = ts::jit([] {
    return ts::Values{ts::randn({2, kHidden}), ts::randn({kHidden}), ts::randn({kHidden, 2}) * 0.1,
                      ts::full({2}, 0)};
  })();

  const auto step = ts::jit(train_step);
  for (int i = 0; i <= 1000; ++i) {
    const float loss = *step(weights).data();
    if (i % 200 == 0) std::cout << "step " << i << ": loss " << loss << '\n';
  }
  const float accuracy = *ts::jit(accuracy_of)(weights).data();
  std::cout << "accuracy on new points: " << accuracy << '\n';
  return accuracy > 0.95 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
