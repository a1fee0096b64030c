// Traces, compiles and runs one causal transformer block. No Python and no compiler are needed.
#include <tilestitch/tilestitch.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

namespace ts = tilestitch;

namespace {

constexpr std::int64_t kWidth = 256;
constexpr std::int64_t kHeads = 8;
constexpr std::int64_t kTokens = 128;

ts::Tensor noise(const ts::Sizes& shape, float center = 0, float spread = 0.05F) {
  static std::mt19937 random(1);
  std::normal_distribution<float> normal(center, spread);
  const ts::Tensor tensor = ts::Tensor::empty(shape);
  std::generate_n(tensor.data(), tensor.numel(), [&] { return normal(random); });
  return tensor;
}

// Tensors that a traced function uses become its weights.
struct Linear {
  Linear(std::int64_t in, std::int64_t out) : weight(noise({in, out})), bias(noise({out})) {}
  ts::Value operator()(const ts::Value& x) const { return ts::matmul(x, weight) + bias; }

  ts::Tensor weight;
  ts::Tensor bias;
};

struct LayerNorm {
  ts::Value operator()(const ts::Value& x) const { return ts::layer_norm(x, gain, bias); }

  ts::Tensor gain = noise({kWidth}, 1);
  ts::Tensor bias = noise({kWidth});
};

struct Block {
  ts::Value operator()(const ts::Value& x) const {
    const ts::Value projected = qkv(before_attention(x));
    const auto heads = [&](std::int64_t part) {
      const ts::Value columns = ts::narrow(projected, -1, part * kWidth, kWidth);
      return ts::transpose(ts::reshape(columns, {-1, kHeads, kWidth / kHeads}), 0, 1);
    };
    const ts::Value mixed = ts::attention(heads(0), heads(1), heads(2), {.causal = true});
    const ts::Value y = x + out(ts::reshape(ts::transpose(mixed, 0, 1), x.shape()));
    return y + down(ts::gelu(up(before_mlp(y))));
  }

  LayerNorm before_attention;
  LayerNorm before_mlp;
  Linear qkv{kWidth, 3 * kWidth};
  Linear out{kWidth, kWidth};
  Linear up{kWidth, 4 * kWidth};
  Linear down{4 * kWidth, kWidth};
};

template <class Action>
double milliseconds(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

int main() try {
  const auto block = ts::jit(Block{}, {.freeze = true});
  const ts::Tensor x = noise({kTokens, kWidth}, 0, 1);
  ts::Tensor y;
  std::cout << "first call: " << milliseconds([&] { y = block(x); }) << " ms\n";
  std::cout << "second call: " << milliseconds([&] { y = block(x); }) << " ms\n";
  std::cout << block.explain(x);

  // The block is causal, so the first tokens alone give the same results for those tokens.
  const ts::Tensor start = block(ts::Tensor::borrow(x.data(), ts::DType::f32, {5, kWidth}));
  const bool agrees = std::equal(start.data(), start.data() + start.numel(), y.data(),
                                 [](float a, float b) { return std::fabs(a - b) < 1e-4F; });
  std::cout << "a prefix gives the same results: " << (agrees ? "yes" : "no") << '\n';
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
