// Whole models, against the interpreter.
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

struct Transformer {
  static constexpr std::int64_t kWidth = 32;

  Value operator()(const Value& ids) const {
    const auto weight = [&](const Tensor& it) { return cast(it, dtype); };
    Value x = embedding(weight(table), ids);
    for (int layer = 0; layer < 2; ++layer) {
      const Value all = matmul(layer_norm(x, weight(gain), weight(bias)), weight(projection));
      const auto heads = [&](std::int64_t part) {
        return transpose(reshape(narrow(all, -1, part * kWidth, kWidth), {-1, 2, kWidth / 2}), 0,
                         1);
      };
      const Value mixed = attention(heads(0), heads(1), heads(2), {.causal = true});
      x = x + reshape(transpose(mixed, 0, 1), x.shape());
      x = x + matmul(gelu(matmul(x, weight(up))), weight(down));
    }
    return softmax(cast(matmul(x, transpose(weight(table), 0, 1)), DType::f32), -1);
  }

  DType dtype = DType::f32;
  Tensor table = noise({50, kWidth}, 0.125);
  Tensor gain = noise({kWidth}, 0.5);
  Tensor bias = noise({kWidth}, 0.125);
  Tensor projection = noise({kWidth, 3 * kWidth}, 0.125);
  Tensor up = noise({kWidth, 64}, 0.125);
  Tensor down = noise({64, kWidth}, 0.125);
};

struct ConvolutionalNetwork {
  Value operator()(const Value& images) const {
    Value x = max_pool(relu(convolution(images, stem, {.padding = 1})), {2, 2}, {.stride = 2});
    x = relu(x + convolution(x, square, {.padding = 1}));
    x = convolution(convolution(x, depthwise, {}, 16), pointwise);
    return matmul(mean(x, {2, 3}), classes);
  }

  Tensor stem = noise({16, 3, 3, 3}, 0.25);
  Tensor square = noise({16, 16, 3, 3}, 0.125);
  Tensor depthwise = noise({16, 1, 3, 3}, 0.25);
  Tensor pointwise = noise({24, 16, 1, 1}, 0.125);
  Tensor classes = noise({24, 10});
};

template <class Model>
Tensor interpreted(const Model& model, const Tensor& input) {
  const Lowering nothing{.lower_operator = [](const NodeInfo&) { return false; }};
  return jit(model, gpu_options(), {}, nothing)(input);
}

}  // namespace

TEST_CASE("a transformer runs end to end, at any length") {
  if (!has_gpus()) return;
  Sizes ids(37);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int64_t>(i * 7 % 50);
  Transformer model;
  const auto compiled =
      jit(model, {.tune = Tune::off, .freeze = true, .cache_dir = options().cache_dir}, symbolic());
  for (const Tensor& tokens : {integers(ids), integers({4, 49, 0})}) {
    const Tensor result = compiled(on_gpu(tokens));
    CHECK(result.device() == Device::cuda());
    check_close({result}, {interpreted(model, tokens)}, kTolerance);
  }
  model.dtype = DType::bf16;
  check_close({jit(model, gpu_options())(integers(ids))}, {interpreted(model, integers(ids))},
              0x1p-7);
}

TEST_CASE("a convolutional network runs end to end") {
  if (!has_gpus()) return;
  const ConvolutionalNetwork model;
  const Tensor images = noise({2, 3, 14, 14});
  const Tensor expected = interpreted(model, images);
  for (const bool freezes : {false, true}) {
    Options all = gpu_options();
    all.freeze = freezes;
    check_close({jit(model, all)(images)}, {expected}, kTolerance);
  }
}

}  // namespace tilestitch::test
