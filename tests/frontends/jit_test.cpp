#include <tilestitch/tilestitch.h>

#include <algorithm>
#include <cmath>

#include "compiler/ir/text.h"
#include "tests/support/public.h"

namespace ts = tilestitch;
using ts::Tensor;
using ts::Value;
using ts::test::check_throws;
using ts::test::filled;
using ts::test::Floats;
using ts::test::options;

TEST_CASE("jit traces once for each set of shapes") {
  int traces = 0;
  const auto mlp = ts::jit(
      [&](const Value& x, const Value& w, const Value& b) {
        ++traces;
        return ts::gelu(ts::matmul(x, w) + b);
      },
      options());
  const Tensor w = Tensor::from({2, 2}, Floats{1, 0, 0, -1});
  const Tensor b = Tensor::from({2}, Floats{0, 1});
  const Floats y = mlp(Tensor::from({1, 2}, Floats{1, 2}), w, b).to_vector();
  CHECK(std::fabs(y[0] - 0.8413447) < 1e-6);
  CHECK(std::fabs(y[1] + 0.1586553) < 1e-6);
  mlp(filled({1, 2}, 0), w, b);
  CHECK(traces == 1);
  CHECK(mlp(filled({5, 2}, 0), w, b).shape() == ts::Sizes{5, 2});
  CHECK(traces == 2);
  CHECK(mlp.explain(filled({5, 2}, 0), w, b).find("kernel 0 (x1): matmul [5, 2]") !=
        std::string::npos);
}

TEST_CASE("results come back in the form they were returned in, each in memory of its own") {
  const Tensor x = Tensor::from({3}, Floats{1, 3, 2});
  const auto [same, again, best] =
      ts::jit([](const Value& v) { return std::tuple(v, v, ts::argmax(v, 0)); }, options())(x);
  CHECK(same.to_vector() == x.to_vector());
  CHECK(same.data() != x.data());
  CHECK(same.data() != again.data());
  CHECK(best.to_vector<std::int64_t>() == std::vector<std::int64_t>{1});
  const auto list = ts::jit(
      [] { return std::vector{ts::arange(3) / 2, 1 - ts::cast(ts::arange(2), ts::DType::f32)}; },
      options())();
  CHECK(list[0].to_vector() == Floats{0, 0.5, 1});
  CHECK(list[1].to_vector() == Floats{1, 0});
}

TEST_CASE("the public operators compute what their names say") {
  const auto results = ts::jit(
      [](const Value& x) {
        const Value row = ts::reshape(ts::narrow(x, 0, 1, 1), {-1});
        return std::vector{
            ts::where(x > 2, x, -1),
            ts::cast(x <= 2, ts::DType::f32) + ts::cast(ts::equal(x, 4), ts::DType::f32),
            ts::minimum(ts::maximum(x, 2), 3),
            ts::sqrt(ts::pow(ts::abs(-x), 2)) + ts::pow(2, x),
            ts::concat({ts::sum(x, {0}), ts::mean(x, {1}), ts::amax(x, {0}), ts::amin(x, {-1})}, 0),
            ts::permute(x, {1, 0}) - ts::broadcast_to(row, {2, 2}),
            ts::embedding(x, 1 - ts::arange(2)),
            ts::relu(x - 3) + ts::softmax(x * 0) + ts::rsqrt(x * 0 + 4)};
      },
      options())(Tensor::from({2, 2}, Floats{1, 2, 3, 4}));
  const std::vector<Floats> expected{
      {-1, -1, 3, 4},  {1, 1, 0, 1}, {2, 2, 3, 3}, {3, 6, 11, 20}, {4, 6, 1.5, 3.5, 3, 4, 1, 3},
      {-2, -1, -1, 0}, {3, 4, 1, 2}, {1, 1, 1, 2}};
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(results.at(i).to_vector() == expected[i]);
}

TEST_CASE("a captured tensor is read at each call, unless it is frozen") {
  for (const bool freeze : {false, true}) {
    const Tensor weight = filled({3, 2}, 1);
    ts::Options chosen = options();
    chosen.freeze = freeze;
    const auto layer = ts::jit([&](const Value& x) { return ts::matmul(x, weight); }, chosen);
    CHECK(layer(filled({3}, 1)).to_vector() == Floats{3, 3});
    weight.data()[0] = 5;
    CHECK(layer(filled({3}, 1)).to_vector() == Floats{freeze ? 3.0F : 7.0F, 3});
    // Other shapes share the packed copy.
    CHECK(layer(filled({4, 3}, 1)).data()[0] == (freeze ? 3 : 7));
    layer.repack();
    CHECK(layer(filled({3}, 1)).to_vector() == Floats{7, 3});
    CHECK(layer(filled({4, 3}, 1)).data()[0] == 7);
  }
}

TEST_CASE("a mismatch names the operator and the actual shapes") {
  const auto product =
      ts::jit([](const Value& a, const Value& b) { return ts::matmul(a, b); }, options());
  check_throws([&] { product(filled({2, 3}, 0), filled({4, 5}, 0)); },
               {"matmul", "f32[2, 3]", "f32[4, 5]"});
  check_throws([&] { product(filled({2, 3}, 0), Tensor::empty({3, 5}, ts::DType::f64)); },
               {"matmul", "f64[3, 5]", "dtypes differ"});
  CHECK(product(filled({3}, 2), filled({3}, 2)).to_vector() == Floats{12});

  const auto refused = [](auto function, const std::vector<std::string>& fragments) {
    check_throws([&] { ts::jit(function, options())(filled({2, 3}, 0), filled({4}, 0)); },
                 fragments);
  };
  refused([](const Value& a, const Value& b) { return a + b; }, {"add", "f32[2, 3]", "f32[4]"});
  refused([](const Value& a, const Value& b) { return ts::layer_norm(a, b, b); },
          {"layer_norm", "f32[2, 3]", "f32[4]"});
  refused([](const Value& a, const Value&) { return ts::reshape(a, {4, -1}); },
          {"reshape", "f32[2, 3]", "[4, -1]"});
  refused([](const Value& a, const Value&) { return ts::softmax(a, 2); },
          {"softmax", "f32[2, 3]", "axis 2"});
  refused([](const Value& a, const Value& b) { return ts::concat({a, b}, 0); },
          {"concat", "f32[4]"});
  refused([](const Value& a, const Value& b) { return ts::embedding(a, b); },
          {"f32[4]", "integers"});
  refused([](const Value& a, const Value&) { return ts::max_pool(a, {4}, {.stride = 2}); },
          {"window is larger"});
  check_throws([] { Tensor::from({2, 2}, Floats{1}); }, {"f32[2, 2]", "4 values"});
  check_throws([] { filled({1}, 0).data<double>(); }, {"f32[1]", "f64"});
}

TEST_CASE("a Value is of no use outside its trace") {
  std::vector<Value> escaped;
  ts::jit([&](const Value& x) { return escaped.emplace_back(x); }, options())(filled({1}, 0));
  check_throws([&] { ts::exp(escaped[0]); }, {"only inside"});
  check_throws(
      [&] { ts::jit([&](const Value& x) { return x + escaped[0]; }, options())(filled({1}, 0)); },
      {"outside the traced function"});
  check_throws([] { ts::arange(3); }, {"only inside"});
}

TEST_CASE("running out of memory is an exception") {
  const auto huge = ts::jit(
      [](const Value& x) { return ts::broadcast_to(x, {1LL << 24, 1LL << 23}); }, options());
  check_throws<ts::Error>([&] { huge(filled({1}, 0)); }, {"out of memory"});
}

TEST_CASE("the dump has each stage's IR, the source and the times") {
  const ts::test::TemporaryFolder folder;
  ts::Options chosen = options();
  chosen.dump = folder.path();
  ts::jit([](const Value& x) { return ts::softmax(x); }, chosen)(filled({2, 9}, 0));
  int graphs = 0;
  std::string everything;
  for (const std::string& path : folder.files()) {
    const std::string text = ts::test::read_file(path);
    everything += text;
    if (path.ends_with(".tsg")) graphs += to_string(ts::ir::parse_graph(text)) == text ? 1 : 0;
  }
  CHECK(graphs == 19);
  for (const char* fragment : {"ms  fold-constants", "total max(", "for_vectors<"}) {
    CHECK(everything.find(fragment) != std::string::npos);
  }
}
