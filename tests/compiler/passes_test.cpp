#include "compiler/passes/passes.h"

#include <algorithm>

#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/freeze.h"
#include "tests/support/harness.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {
namespace {

auto count_of(const Graph& graph, Op op) {
  return std::ranges::count(graph.nodes(), op, [](const auto& node) { return node->op; });
}

ir::Value in_host(ir::Value x, int callee) {
  return ops::external(x.graph(), callee, "double", "for the test", {x}, {x.type()},
                       {contiguous_strides(x.shape())})[0];
}

/// Doubles its operand, and keeps both.
struct DoublingHost : Host {
  std::vector<Tensor> call(std::int64_t callee, const std::vector<Tensor>& operands,
                           const Bindings& /*symbols*/) override {
    order.push_back(callee);
    kept.push_back(operands[0]);
    std::vector<float> values = operands[0].to_vector();
    for (float& value : values) value *= 2;
    return {Tensor::from(operands[0].shape(), values)};
  }

  Sizes order;
  std::vector<Tensor> kept;
};

}  // namespace

TEST_CASE("no pass changes a result by a bit") {
  for (unsigned seed = 1000; seed < 1060; ++seed) {
    INFO("seed " << seed);
    Graph graph = random_graph(seed, seed % 2 == 1);
    const std::vector<Tensor> inputs = random_inputs(graph, graph.symbols);
    Host host;
    const auto expected = ir::interpret(graph, inputs, graph.symbols, host);
    for (const auto pass : {ir::simplify, ir::fold_constants, ir::merge_common_subexpressions,
                            ir::remove_dead_code, ir::copy_for_host, ir::partition}) {
      graph = pass(graph);
    }
    check_close(ir::interpret(graph, inputs, graph.symbols, host), expected, 0);
  }
}

TEST_CASE("constants fold, repeats merge and dead code goes") {
  Graph graph;
  const ir::Value x = input(graph, {3});
  const ir::Value table = ops::constant(graph, Tensor::from({3}, {1.0F, 4.0F, 9.0F}));
  ops::unary(Op::log, x);
  graph.outputs = {ops::unary(Op::exp, x) * ops::unary(Op::exp, x) +
                   (ops::unary(Op::sqrt, table) + 1.0)};
  const Graph clean =
      ir::remove_dead_code(ir::merge_common_subexpressions(ir::fold_constants(graph)));
  CHECK(count_of(clean, Op::exp) == 1);
  CHECK(count_of(clean, Op::log) == 0);
  CHECK(count_of(clean, Op::sqrt) == 0);
  CHECK(clean.outputs[0].node->operands[1].node->get<Tensor>("data").to_vector() ==
        std::vector<float>{2, 3, 4});
  check_compiled(graph);
}

TEST_CASE("a division by a constant zero fails when it runs, not when it folds") {
  Graph graph;
  const ir::Value zero = ops::literal(graph, 0.0, DType::i32);
  graph.outputs = {ops::elementwise(Op::div, {zero, zero})};
  const CompiledGraph compiled(graph, plain_settings());
  check_throws([&] { run(compiled, {}); }, {"division by zero"});
}

TEST_CASE("the partitioner follows data flow, and keeps extern steps in order") {
  Graph graph;
  const ir::Value x = input(graph, {3});
  const ir::Value first = -in_host(x + 1.0, 0);
  const ir::Value second = -in_host(x + 2.0, 1);
  in_host(x + 3.0, 2);
  graph.outputs = {first + second};

  const CompiledGraph compiled(graph, plain_settings());
  CHECK(compiled.report().subgraphs.size() == 2);
  REQUIRE(compiled.report().breaks.size() == 3);
  CHECK(compiled.report().breaks[0].reason == "for the test");
  DoublingHost host;
  Bindings none;
  CHECK(compiled.run({Tensor::from({3}, {0.0F, 1.0F, 2.0F})}, {}, none, host, 0)[0].to_vector() ==
        std::vector<float>{-6, -10, -14});
  CHECK(host.order == Sizes{0, 1, 2});
  compiled.run({Tensor::from({3}, {7.0F, 7.0F, 7.0F})}, {}, none, host, 0);
  CHECK(host.kept[0].to_vector() == std::vector<float>{1, 2, 3});  // An operand owns its memory.

  Settings strict = plain_settings();
  strict.fallback = Policy::error;
  check_throws([&] { CompiledGraph(graph, strict); }, {"fallback", "double: for the test"});
}

TEST_CASE("freezing moves the work on weights out of the call") {
  Graph graph;
  const ir::Value x = input(graph, {5, 20});
  const ir::Value weight = input(graph, {70, 20}, DType::f32, true);
  const ir::Value gain = input(graph, {70, 1}, DType::f32, true);
  const ir::Value bias = input(graph, {70}, DType::f32, true);
  graph.outputs = {ops::matmul(x, ops::transpose(weight * gain, 0, 1)) + bias};

  const ir::FrozenGraph frozen = ir::freeze(ir::pack_weights(graph, find_target("host")));
  REQUIRE(frozen.preparations.size() == 1);
  CHECK(frozen.preparations[0].weights == std::vector<int>{1, 2});
  CHECK(count_of(frozen.main, Op::mul) == 0);
  CHECK(count_of(frozen.main, Op::packed_matmul) == 1);
  Settings settings = plain_settings();
  settings.freeze = true;
  CHECK(check_compiled(graph, settings).kernels.size() == 1);
}

}  // namespace tilestitch::test
