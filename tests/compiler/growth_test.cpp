// The code that a graph compiles to must grow no faster than the graph.
#include <algorithm>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

using ir::Value;

std::size_t largest_kernel_of(const Graph& graph) {
  std::size_t largest = 0;
  for (const fusion::PlannedKernel& it : lowered(graph).kernels) {
    largest = std::max(largest, it.kernel.instructions.size());
  }
  return largest;
}

Graph recurrence(int steps, const Sym& batch) {
  Graph graph;
  graph.symbols = {{"batch", 4}};
  const Value x = input(graph, {steps, batch, 24});
  const Value weight = input(graph, {24, 24}) * 0.125;
  Value state = input(graph, {batch, 24});
  for (int t = 0; t < steps; ++t) {
    const auto at = [&](int step) { return ops::reshape(ops::slice(x, 0, step, 1), {batch, 24}); };
    // One offset rises, one falls, and the factor is new at each step.
    state =
        ops::unary(Op::tanh, ops::matmul(state, weight) + at(t) * (0.5 + t) - at(steps - 1 - t));
  }
  graph.outputs = {state};
  return graph;
}

}  // namespace

TEST_CASE("the steps of an unrolled recurrence share their kernels") {
  for (const Sym& batch : {Sym(4), Sym::symbol("batch")}) {
    CHECK(check_compiled(recurrence(40, batch), plain_settings(), 1e-3).kernels.size() <= 4);
  }
}

TEST_CASE("a shared kernel gets each literal exactly") {
  const std::vector<double> factors{0.0, -0.0, 1e-40, -3.1, 7e30, 1.0 / 3};
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    Graph graph;
    for (const double factor : factors) {
      const Value x = input(graph, {19}, dtype);
      graph.outputs.push_back(x / ops::expand(ops::literal(graph, factor, dtype), {19}));
    }
    CHECK(check_compiled(graph, plain_settings(), 0).kernels.size() < factors.size() - 1);
  }
}

TEST_CASE("offsets within a remainder and a padding are shared too") {
  Graph graph;
  for (int shift = 1; shift < 9; ++shift) {
    graph.outputs.push_back(ops::pad(input(graph, {3, 21}), {0, shift - 4}, {0, 4 - shift}, 0.5));
    const Value turned = ops::transpose(input(graph, {7, 9}), 0, 1);
    graph.outputs.push_back(ops::slice(ops::reshape(turned, {63}), 0, shift, 50));
  }
  CHECK(check_compiled(graph).kernels.size() < 10);
}

TEST_CASE("work on a growing prefix gets a kernel for each doubling") {
  Graph graph;
  const Value keys = input(graph, {2, 80, 8});
  const Value query = input(graph, {2, 3, 8});
  for (int length = 32; length < 80; ++length) {
    const Value seen = ops::slice(keys, 1, 0, length);
    graph.outputs.push_back(ops::attention(query, seen, seen, {}, false, {}));
    graph.outputs.push_back(ops::matmul(query, ops::transpose(seen, 1, 2)));
    graph.outputs.push_back(ops::softmax(seen, 1));
  }
  CHECK(check_compiled(graph).kernels.size() <= 8);
}

TEST_CASE("a few layers of different sizes keep their constants") {
  Graph graph;
  for (const int width : {32, 40, 48, 56}) {
    graph.outputs.push_back(ops::softmax(input(graph, {5, width}), 1));
  }
  CHECK(lowered(graph).kernels.size() == 4);
}

TEST_CASE("short rows and integer divisors keep their constants") {
  Graph graph;
  for (std::int64_t n = 8; n < 16; ++n) {
    graph.outputs.push_back(ops::reduce(Op::add, input(graph, {40, n}), {1}, false));
    const Value divisor = ops::expand(ops::literal(graph, n, DType::i32), {40});
    graph.outputs.push_back(graph.add(Op::rem, {input(graph, {40}, DType::i32), divisor}));
  }
  CHECK(lowered(graph).kernels.size() == 16);
}

TEST_CASE("a concat of many parts is a few small kernels") {
  for (const int widths : {1, 3, 64}) {
    Graph graph;
    std::vector<Value> parts;
    const int least = widths == 64 ? 64 : 0;
    for (int i = 0; i < 300; ++i) {
      const int run = i < 200 ? i : i / 10;
      parts.push_back(-input(graph, {3, least + (widths == 1 ? 5 : run % widths)}));
    }
    graph.outputs = {ops::concat(parts, 1) * 2.0};
    CHECK(largest_kernel_of(graph) < 200);
    CHECK(check_compiled(graph).kernels.size() <= 12);
  }
}

TEST_CASE("a long concat can be the new value of the input that it reads") {
  Graph graph;
  const Value state = input(graph, {100, 3});
  std::vector<Value> rows;
  rows.reserve(100);
  for (int i = 0; i < 100; ++i) rows.push_back(ops::slice(state, 0, i % 40, 1) + 1.0);
  graph.add_node(Op::update, {state, ops::concat(rows, 0)}, {}, {});
  const std::vector<Tensor> actual = random_inputs(graph, {});
  const std::vector<Tensor> expected = random_inputs(graph, {});
  Host host;
  run(CompiledGraph(graph, plain_settings()), actual);
  ir::interpret(graph, expected, {}, host);
  check_close(actual, expected, 0);
}

TEST_CASE("wide trees and nested concats are cut into kernels of bounded size") {
  Graph tree;
  std::vector<Value> sums;
  sums.reserve(8191);
  for (int i = 0; i < 4096; ++i) sums.push_back(input(tree, {20}));
  for (std::size_t i = 0; i + 1 < sums.size(); i += 2) sums.push_back(sums[i] + sums[i + 1]);
  tree.outputs = {sums.back()};
  CHECK(largest_kernel_of(tree) < 1300);

  const auto nested = [](int levels) {
    Graph graph;
    Value grown = input(graph, {2, 3});
    for (int i = 0; i < levels; ++i) grown = ops::concat({grown, input(graph, {2, 1 + i % 2})}, 1);
    graph.outputs = {grown};
    return graph;
  };
  CHECK(largest_kernel_of(nested(150)) == largest_kernel_of(nested(50)));
  check_compiled(nested(50));
}

}  // namespace tilestitch::test
