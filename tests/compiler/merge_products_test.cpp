#include "compiler/passes/passes.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

ir::Value linear_layer(ir::Value x, std::int64_t columns, bool has_bias) {
  Graph& graph = x.graph();
  const ir::Value weight = input(graph, {columns, x.size(-1)}, DType::f32, true);
  const ir::Value product = ops::matmul(x, ops::transpose(weight, 0, 1));
  return has_bias ? product + input(graph, {columns}, DType::f32, true) : product;
}

ir::Value into_heads(ir::Value x) {
  return ops::transpose(ops::reshape(x, {1, x.size(0), -1, 32}), 1, 2);
}

Graph gated_layer(std::int64_t rows) {
  Graph graph;
  const ir::Value x = input(graph, {rows, 128});
  const ir::Value gate = linear_layer(x, 192, false);
  graph.outputs = {ops::relu(gate) * linear_layer(x, 192, false)};
  return graph;
}

Settings frozen_at(Precision precision = Precision::full) {
  Settings settings = plain_settings();
  settings.freeze = true;
  settings.precision = precision;
  return settings;
}

std::int64_t products_in(const Report& report) {
  std::int64_t launches = 0;
  for (const Report::Kernel& it : report.kernels)
    launches += it.summary.starts_with("packed_matmul") ? it.launches : 0;
  return launches;
}

}  // namespace

TEST_CASE("Q, K and V become one product, which adds their biases") {
  for (const std::int64_t rows : {1, 40}) {
    Graph graph;
    const ir::Value x = input(graph, {rows, 128});
    const ir::Value query = into_heads(linear_layer(x, 256, true));
    const ir::Value key = into_heads(linear_layer(x, 128, true));
    const ir::Value value = into_heads(linear_layer(x, 128, true));
    graph.outputs = {query, key, value};
    const Report report = check_compiled(graph, frozen_at());
    CHECK(products_in(report) == 1);
    CHECK(report.kernels.front().summary.find("512] depth 128, add") != std::string::npos);
  }
}

TEST_CASE("merged products keep the epilogues that differ") {
  Graph graph;
  const ir::Value x = input(graph, {3, 128});
  const ir::Value by_row = input(graph, {3, 1});
  const ir::Value first = by_row - linear_layer(x, 192, true) * by_row;
  const ir::Value second = linear_layer(x, 128, true) * by_row - by_row;
  const ir::Value third = linear_layer(x, 192, true) * by_row;
  graph.outputs = {first, second, third, third + first, linear_layer(x, 134, true)};
  CHECK(products_in(check_compiled(graph, frozen_at())) == 2);  // The last has a ragged panel.
}

TEST_CASE("a gate merges for a token, and stays apart for a prompt") {
  CHECK(products_in(check_compiled(gated_layer(2), frozen_at())) == 1);
  const Report prompt = check_compiled(gated_layer(50), frozen_at());
  CHECK(products_in(prompt) == 2);
  CHECK(prompt.kernels.size() == 2);
}

TEST_CASE("a prompt and a token share their packed weights, at every precision") {
  for (const Precision precision :
       {Precision::full, Precision::bf16, Precision::int8, Precision::int4}) {
    const auto recipes = [&](std::int64_t rows) {
      Graph graph = gated_layer(rows);
      graph.outputs.push_back(linear_layer(graph.inputs()[0], 64, false));
      const CompiledGraph compiled(graph, frozen_at(precision));
      std::vector<std::string> of_gate;
      for (const CompiledGraph::Preparation& it : compiled.preparations()) {
        if (it.weights.front() == 1) of_gate.push_back(to_string(it.recipe));
      }
      REQUIRE(of_gate.size() == 1);
      return of_gate;
    };
    // In bf16, an engine may want another layout for many rows than for one.
    CHECK(recipes(precision == Precision::bf16 ? 9 : 1) == recipes(50));
  }
}

TEST_CASE("weights that have other siblings at other times are not copied twice") {
  Graph graph;
  const ir::Value x = input(graph, {3, 128});
  const ir::Value y = input(graph, {3, 128});
  const ir::Value shared = input(graph, {128, 128}, DType::f32, true);
  graph.outputs = {ops::matmul(x, shared), linear_layer(x, 128, false), ops::matmul(y, shared)};
  const Graph merged = ir::merge_products(ir::pack_weights(graph, find_target("host")));
  CHECK(!contains(merged, [](const ir::Node& it) { return it.op == Op::concat; }));
}

TEST_CASE("merged products give what each gives alone, at every precision") {
  for (const Precision precision : {Precision::bf16, Precision::int8, Precision::int4}) {
    for (const std::int64_t rows : {2, 40}) {
      const auto results = [&](bool shares_input) {
        Graph graph;
        const ir::Value x = input(graph, {rows, 128});
        const ir::Value same = input(graph, {rows, 128});
        const ir::Value gate = linear_layer(x, 192, true);
        graph.outputs = {ops::relu(gate), linear_layer(shares_input ? x : same, 128, true)};
        std::vector<Tensor> inputs = random_inputs(graph, {});
        inputs[1] = inputs[0];
        return run(CompiledGraph(graph, frozen_at(precision)), inputs);
      };
      check_close(results(true), results(false), kTolerance);
    }
  }
}

TEST_CASE("heads that are sliced from one product are rotated with whole vectors") {
  Graph graph;
  const ir::Value heads = into_heads(ops::slice(input(graph, {40, 320}), 1, 64, 192));
  graph.outputs = {ops::concat({ops::slice(heads, 3, 16, 16), ops::slice(heads, 3, 0, 16)}, 3)};
  const Report report = check_compiled(graph);
  CHECK(report.kernels.at(0).source.find("gather(") == std::string::npos);
}

}  // namespace tilestitch::test
