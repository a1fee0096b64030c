#include <cmath>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/panels.h"
#include "compiler/ops/whole.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// Every integer of the dtype, or for i16 of nine bits, in an order that no tile repeats.
ir::Value scrambled(Graph& graph, const Shape& shape, DType dtype) {
  const ir::Value seeds = input(graph, shape, DType::i64);
  const ir::Value position = ops::iota(graph, shape, 0) * ops::like(seeds, std::int64_t{1000}) +
                             ops::iota(graph, shape, 1);
  const ir::Value bits = ops::elementwise(Op::threefry, {seeds, position});
  return ops::cast(dtype == DType::i16 ? ops::with_number(Op::rem, bits, std::int64_t{256}) : bits,
                   dtype);
}

/// Picks configs all over the space.
Chooser at_random(unsigned seed) {
  return [random = std::mt19937(seed)](const auto& space) mutable {
    return space[random() % space.size()];
  };
}

}  // namespace

TEST_CASE("each engine's integer products are exact, over the integers' whole range") {
  unsigned seed = 0;
  // Where a target lacks an engine's instructions, its plain vector code runs.
  for (const Target& target : runnable_targets()) {
    for (const DType left : {DType::u8, DType::i16}) {
      for (const auto& [rows, depth, columns] : {std::array{1, 64, 130}, std::array{19, 580, 37}}) {
        Graph graph;
        graph.outputs = {ops::packed_matmul(scrambled(graph, {rows, depth}, left),
                                            scrambled(graph, {depth, columns}, DType::i8), target)};
        check_with_configs(graph, target, at_random(++seed), {{}}, 0);
      }
    }
  }
}

TEST_CASE("the extremes of bytes do not saturate a product") {
  for (const Target& target : runnable_targets()) {
    const Engine* const engine = int8_engine(target);
    if (engine == nullptr) continue;
    Graph graph;
    const auto filled = [&](const Shape& shape, DType dtype, std::int64_t number) {
      const ir::Value x = input(graph, shape, dtype);
      return x * ops::like(x, std::int64_t{0}) + ops::like(x, number);
    };
    graph.outputs = {ops::packed_matmul(filled({7, 256}, engine->left, 255),
                                        filled({256, 20}, DType::i8, -128), target)};
    check_with_configs(graph, target, at_random(1), {{}}, 0);
  }
}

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

}  // namespace tilestitch::test
