#include <cmath>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ops/quantized.h"
#include "compiler/ops/whole.h"
#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("the rotation keeps lengths, and flattens both an outlier and a constant") {
  Graph graph;
  graph.outputs = {graph.add(Op::hadamard, {input(graph, {2, 64})})};
  std::vector<float> rows(128, 1);
  std::fill_n(rows.begin(), 64, 0);
  rows[5] = 8;
  Bindings none;
  Host host;
  const Tensor rotated = ir::interpret(graph, {Tensor::from({2, 64}, rows)}, none, host)[0];
  for (const float it : rotated.to_vector()) CHECK(std::fabs(it) == 8);
}

TEST_CASE("kernels rotate as the interpreter does, within the kernel that makes the row") {
  const auto normalized_and_rotated = [](const Sym& rows) {
    Graph graph;
    graph.symbols["n"] = 5;
    const ir::Value x = ops::rms_norm(input(graph, {rows, 192}), std::nullopt, 1e-6);
    const ir::Value rotated = graph.add(Op::hadamard, {x});
    graph.outputs = {x, rotated / ops::reduce(Op::max, ops::unary(Op::abs, rotated), {1}, true)};
    return graph;
  };
  unsigned seed = 0;
  for (const Target& target : runnable_targets()) {
    for (const Sym& rows : {Sym(1), Sym(8), Sym::symbol("n")}) {
      const Graph graph = normalized_and_rotated(rows);
      CHECK(std::ranges::count_if(lowered(graph).kernels, [](const fusion::PlannedKernel& it) {
              return it.kernel.transforms_rows() &&
                     summary_of(it.kernel).find("sqrt hadamard abs reduce-max") !=
                         std::string::npos;
            }) == 1);
      check_with_configs(graph, target, at_random(++seed), {graph.symbols});
    }
  }
}

TEST_CASE("stored integers give the weights back, as closely as their bits allow") {
  for (const auto& [precision, least, most] :
       {std::tuple{Precision::int8, 0.002, 0.01}, {Precision::int4, 0.05, 0.1}}) {
    Graph graph;
    const ir::Value weights = input(graph, {5, 3, 100});
    const auto [codes, scales] = ops::quantize_weights(weights, precision);
    const ir::Value stored = graph.add(Op::dequantize, {codes, scales});
    const auto power = [](ir::Value it) { return ops::reduce(Op::add, it * it, {0, 1, 2}, false); };
    graph.outputs = {power(ops::slice(stored, 2, 0, 100) - weights) / power(weights), stored,
                     ops::dequantize({codes, scales})};
    Bindings none;
    Host host;
    const auto results = ir::interpret(graph, random_inputs(graph, none), none, host);
    const double error = std::sqrt(results[0].to_vector()[0]);
    CHECK((least < error && error < most));
    check_close({results[2]}, {results[1]}, kTolerance);
  }
}

}  // namespace tilestitch::test
