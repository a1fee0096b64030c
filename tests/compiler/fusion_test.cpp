#include "compiler/interpreter/interpreter.h"
#include "tests/support/harness.h"
#include "tilestitch/stats.h"

namespace tilestitch::test {
namespace {

/// Checks the results too.
int launches_of(const Graph& graph) {
  int launches = 0;
  for (const auto& kernel : check_compiled(graph).kernels) launches += kernel.launches;
  return launches;
}

}  // namespace

TEST_CASE("softmax is one kernel of three stages, along any axis") {
  for (const std::int64_t axis : {0, 1, 2}) {
    Graph graph;
    graph.outputs = {ops::softmax(input(graph, {5, 18, 37}) * 0.5, axis)};
    CHECK(launches_of(graph) == 1);
    CHECK(lowered(graph).kernels[0].kernel.stages.size() == 3);
  }
}

TEST_CASE("a layer norm with its residual is one kernel, even if the sum is kept") {
  Graph graph;
  const ir::Value x = input(graph, {3, 7, 50});
  const ir::Value sum = x + input(graph, {3, 7, 50});
  const ir::Value weight = input(graph, {50});
  const auto norm = ops::layer_norm(sum, 1, weight, input(graph, {50}), 1e-5);
  graph.outputs = {norm.output, sum, norm.mean, norm.inverse_deviation};
  CHECK(launches_of(graph) == 1);
}

TEST_CASE("views, gathers and concatenations fuse into their reader") {
  Graph graph;
  const ir::Value table = input(graph, {3, 40});
  const ir::Value x = ops::index(table, {input(graph, {4, 6}, DType::i64)}, false);
  const ir::Value turned = ops::concat({-ops::slice(x, -1, 20, 20), ops::slice(x, -1, 0, 20)}, -1);
  graph.outputs = {ops::reshape(ops::transpose(turned * x, 0, 1), {6, 160})};
  CHECK(launches_of(graph) <= 2);

  Graph lookup;
  const ir::Value rows = input(lookup, {3, 40});
  lookup.outputs = {
      ops::rms_norm(ops::index(rows, {input(lookup, {4, 6}, DType::i64)}, false), {}, 1e-6)};
  CHECK(launches_of(lookup) == 1);
}

TEST_CASE("elementwise diamonds are one kernel") {
  Graph graph;
  const ir::Value x = input(graph, {9, 33});
  const ir::Value a = ops::unary(Op::tanh, x);
  const ir::Value b = ops::sigmoid(x + input(graph, {33}));
  graph.outputs = {a * b + (a - b), a, b};
  CHECK(launches_of(graph) == 1);
}

TEST_CASE("bias, activation and residual are the epilogue of a matrix product") {
  Graph graph;
  const ir::Value x = input(graph, {2, 9, 24});
  const ir::Value product = ops::matmul(x, ops::transpose(input(graph, {24, 24}), 0, 1));
  graph.outputs = {ops::gelu(product + input(graph, {24}), false) + x};
  CHECK(launches_of(graph) == 1);
}

TEST_CASE("a scale that is computed after a product still ends up in its epilogue") {
  Graph graph;
  const ir::Value x = input(graph, {9, 24});
  const ir::Value product = ops::matmul(x, input(graph, {24, 20}));
  graph.outputs = {product * ops::unary(Op::exp, input(graph, {20}))};
  const Report report = check_compiled(graph);
  REQUIRE(report.kernels.size() == 2);
  CHECK(report.kernels[1].summary == "matmul [9, 20] depth 24, mul");
}

TEST_CASE("one row times a linear layer's weight is a sum over the weight's rows") {
  Graph graph;
  const ir::Value x = input(graph, {1, 70});
  const ir::Value y = ops::silu(ops::matmul(x, ops::transpose(input(graph, {33, 70}), 0, 1)));
  graph.outputs = {ops::matmul(y, ops::transpose(input(graph, {5, 33}), 0, 1))};
  const Report report = check_compiled(graph);
  REQUIRE(report.kernels.size() == 2);
  CHECK(report.kernels[1].summary == "rows [5] of [33], mul reduce-add");
}

TEST_CASE("attention reads and writes its heads in place, and stores no scores") {
  Graph graph;
  const ir::Value qkv = input(graph, {2, 300, 3 * 16});
  const auto heads = [&](std::int64_t part) {
    return ops::transpose(ops::reshape(ops::slice(qkv, -1, 16 * part, 16), {2, 300, 2, 8}), 1, 2);
  };
  const ir::Value mixed = ops::attention(heads(0), heads(1), heads(2), {}, true, {});
  const ir::Value merged = ops::reshape(ops::transpose(mixed, 1, 2), {600, 16});
  graph.outputs = {ops::matmul(merged, input(graph, {16, 16}))};
  CHECK(launches_of(graph) == 2);
  for (const Plan::Buffer& buffer : lowered(graph).plan.buffers) {
    CHECK(element_count(buffer.shape).constant() < 300 * 300);
  }
}

TEST_CASE("equal layers share one kernel") {
  Graph graph;
  ir::Value x = input(graph, {4, 16});
  for (int layer = 0; layer < 6; ++layer) {
    x = ops::unary(Op::tanh, ops::matmul(x, input(graph, {16, 16}) * 0.25));
  }
  graph.outputs = {x};
  const Report report = check_compiled(graph);
  REQUIRE(report.kernels.size() == 2);
  CHECK(report.kernels[1].launches == 6);
}

TEST_CASE("a long chain neither overflows the stack nor makes one huge kernel") {
  Graph graph;
  ir::Value x = input(graph, {5});
  for (int i = 0; i < 30000; ++i) x = -x;
  graph.outputs = {x};
  CHECK(check_compiled(graph).kernels.size() <= 3);
}

TEST_CASE("one program with symbolic sizes serves them all") {
  Graph graph;
  graph.symbols = {{"batch", 2}, {"length", 20}};
  const Sym batch = Sym::symbol("batch");
  const Sym length = Sym::symbol("length");
  const ir::Value x = input(graph, {batch, length, 24});
  const ir::Value projected = ops::matmul(x, input(graph, {24, 24}) * 0.125);
  const ir::Value heads = ops::transpose(ops::reshape(projected, {batch, length, 3, 8}), 1, 2);
  const ir::Value mixed = ops::transpose(ops::attention(heads, heads, heads, {}, true, {}), 1, 2);
  const ir::Value y = ops::layer_norm(x + ops::reshape(mixed, x.shape()), 1, {}, {}, 1e-5).output;
  graph.outputs = {y, ops::softmax(y, 1)};

  const CompiledGraph compiled(graph, plain_settings());
  compiled.report();
  const std::int64_t compiles = stats().kernels_compiled;
  for (const auto& [b, l] : {std::pair{2, 20}, {1, 1}, {3, 67}, {0, 5}, {2, 0}}) {
    const Bindings sizes{{"batch", b}, {"length", l}};
    const std::vector<Tensor> inputs = random_inputs(graph, sizes);
    Host host;
    check_close(run(compiled, inputs, sizes), ir::interpret(graph, inputs, sizes, host), 2e-5);
  }
  CHECK(stats().kernels_compiled == compiles);
}

TEST_CASE("a bad index is reported even where no memory depends on it") {
  Graph graph;
  const ir::Value same = ops::expand(input(graph, {1}), {4});
  graph.outputs = {ops::index(same, {input(graph, {2}, DType::i64)}, true)};
  const CompiledGraph compiled(graph, plain_settings());
  const auto run = [&](std::int64_t index) {
    const Tensor indices = Tensor::from<std::int64_t>({2}, {0, index});
    return test::run(compiled, {Tensor::from({1}, {7.0F}), indices})[0].to_vector();
  };
  check_throws<IndexError>([&] { run(-5); }, {"index -5", "size 4"});
  CHECK(run(-4) == std::vector<float>{7, 7});
}

}  // namespace tilestitch::test
