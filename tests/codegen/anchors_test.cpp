#include <random>

#include "compiler/passes/freeze.h"
#include "compiler/passes/passes.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

void check_sampled_configs(const Graph& graph, const std::vector<Bindings>& sizes = {{}}) {
  static std::mt19937 random(5);
  for (const Target& target : runnable_targets()) {
    for (int sample = 0; sample < 2; ++sample) {
      check_with_configs(
          graph, target, [](const auto& space) { return space[random() % space.size()]; }, sizes);
    }
  }
}

}  // namespace

TEST_CASE("matrix products are right for ragged sizes and either layout") {
  for (const int layout : {0, 1, 2, 3}) {
    Graph graph;
    const ir::Value a = matrices(graph, {41, 139}, layout / 2 == 1);
    graph.outputs = {ops::matmul(a, matrices(graph, {139, 75}, layout % 2 == 1)) +
                     input(graph, {75})};
    check_sampled_configs(graph);
  }
}

TEST_CASE("matrix products are right in batches, in f64, and with nothing to sum") {
  Graph graph;
  graph.symbols = {{"m", 13}, {"k", 9}};
  const Sym m = Sym::symbol("m");
  const Sym k = Sym::symbol("k");
  const ir::Value a = matrices(graph, {2, 3, m, k}, false, DType::f64);
  graph.outputs = {ops::matmul(a, matrices(graph, {3, k, 19}, true, DType::f64))};
  check_sampled_configs(graph,
                        {{{"m", 13}, {"k", 9}}, {{"m", 1}, {"k", 300}}, {{"m", 23}, {"k", 0}}});
}

TEST_CASE("products with packed weights are right") {
  for (const Target& target : runnable_targets()) {
    Graph graph;
    const ir::Value x = input(graph, {29, 150});
    graph.outputs = {ops::relu(ops::matmul(x, input(graph, {150, 83}, DType::f32, true)))};
    const ir::FrozenGraph frozen = ir::freeze(ir::pack_weights(graph, target));
    for (const std::size_t thirds : {0, 1, 2, 3}) {
      check_with_configs(frozen.main, target,
                         [&](const auto& space) { return space[(space.size() - 1) * thirds / 3]; });
    }
  }
}

TEST_CASE("products of bf16 pairs are right for either layout, with odd strides and packed") {
  const auto narrowed = [](const Graph& graph) {
    Target with_pairs;
    with_pairs.features = {"+avx512bf16", "+sse4a"};
    Graph narrow = ir::remove_dead_code(ir::narrow_products(graph, Precision::full, with_pairs));
    REQUIRE(operand_dtype(lowered(narrow).kernels.back().kernel, 0) == DType::bf16);
    return narrow;
  };
  for (const int layout : {0, 1, 2, 3}) {
    Graph graph;
    const ir::Value a = matrices(graph, {41, 301}, layout / 2 == 1, DType::bf16);
    const ir::Value b = matrices(graph, {298 + layout / 2, 75}, layout % 2 == 1, DType::bf16);
    graph.outputs = {ops::matmul(ops::slice(a, 1, 1, 298), ops::slice(b, 0, 0, 298))};
    check_sampled_configs(narrowed(graph));
  }
  for (const bool is_transposed : {false, true}) {  // An odd depth is padded.
    Graph graph;
    graph.outputs = {
        ops::matmul(input(graph, {41, 99}, DType::bf16),
                    ops::transpose(matrices(graph, {75, 99}, is_transposed, DType::bf16), 0, 1))};
    check_sampled_configs(narrowed(graph));
  }
  Graph graph;
  const ir::Value x = input(graph, {29, 150}, DType::bf16);
  graph.outputs = {ops::matmul(x, input(graph, {150, 83}, DType::bf16, true))};
  check_sampled_configs(
      ir::freeze(ir::pack_weights(narrowed(graph), find_target("x86-64-v4"))).main);
}

TEST_CASE("products read overlapping windows where they lie, however the depth is cut") {
  Graph graph;
  const ir::Value image = input(graph, {2, 9, 260});
  const ir::Value windows = ops::strided(image, {2, 7, 5, 3, 99}, {2340, 260, 33, 260, 1}, 4);
  graph.outputs = {ops::matmul(ops::reshape(windows, {70, 297}), input(graph, {297, 50}))};
  REQUIRE(lowered(graph).kernels.size() == 1);
  check_sampled_configs(graph);
}

TEST_CASE("products of few rows are right across several panels") {
  for (const Target& target : runnable_targets()) {
    for (const int rows : {1, 2}) {
      Graph graph;
      const ir::Value x = input(graph, {2, rows, 151});
      graph.outputs = {ops::matmul(x, input(graph, {2, 151, 765}, DType::f32, true))};
      check_with_configs(
          ir::freeze(ir::pack_weights(graph, target)).main, target, [&](const auto& space) {
            CHECK(space.back().knob("tile").value() > codegen::sides(rows, target.panel_vectors()));
            return space.back();
          });
    }
  }
}

TEST_CASE("products of few rows are right as dots along the depth") {
  const auto dots = [](const std::vector<codegen::Config>& space) {
    REQUIRE(to_string(space.back()).starts_with("dots"));
    return space.back();
  };
  for (const auto& [rows, dtype] : {std::pair{2, DType::f32}, {7, DType::bf16}, {11, DType::f16}}) {
    Graph graph;
    graph.symbols = {{"k", 139}, {"n", 135}};
    const ir::Value a = input(graph, {2, rows, Sym::symbol("k")});
    const ir::Value b = matrices(graph, {2, Sym::symbol("k"), Sym::symbol("n")}, true, dtype);
    graph.outputs = {ops::relu(ops::matmul(a, ops::widen(b)))};
    for (const Target& target : runnable_targets()) {
      check_with_configs(ir::remove_dead_code(ir::narrow_products(graph, Precision::full, target)),
                         target, dots,
                         {{{"k", 139}, {"n", 135}}, {{"k", 0}, {"n", 3}}, {{"k", 32}, {"n", 1}}});
    }
  }
}

TEST_CASE("attention is right for few queries") {
  Graph graph;
  graph.symbols = {{"keys", 50}};
  const Sym keys = Sym::symbol("keys");
  for (const auto& [width, dtype] : {std::pair{64, DType::f32}, {141, DType::f64}}) {
    const ir::Value shared = input(graph, {2, keys, width}, dtype);
    const auto [output, lse] =
        ops::attention_with_lse(input(graph, {2, 3, width}, dtype), shared, shared,
                                input(graph, {3, keys}, DType::boolean), false, {});
    graph.outputs.insert(graph.outputs.end(), {output, lse});
  }
  for (const Target& target : runnable_targets()) {
    check_with_configs(graph, target, [](const auto& space) { return space[space.size() - 3]; },
                       {{{"keys", 1}}, {{"keys", 0}}, {{"keys", 97}}});
  }
}

TEST_CASE("attention is right when causal, and over several blocks of keys") {
  Graph graph;
  const ir::Value query = input(graph, {2, 70, 12});
  const ir::Value key = matrices(graph, {2, 110, 12}, true);
  const ir::Value value = input(graph, {2, 110, 21});
  graph.outputs = {ops::attention(query, key, value, {}, true, {}),
                   ops::attention(query, key, value, input(graph, {70, 110}), false, 0.3)};
  check_sampled_configs(graph);
}

TEST_CASE("attention is right with grouped heads, and for a query that sees no key") {
  Graph graph;
  graph.symbols = {{"keys", 50}};
  const Sym keys = Sym::symbol("keys");
  const ir::Value query = input(graph, {1, 4, 19, 16});
  const ir::Value shared = input(graph, {1, 2, keys, 16});
  const ir::Value sees_any = input(graph, {19, 1}, DType::boolean);
  const ir::Value mask = sees_any & input(graph, {keys}, DType::boolean);
  graph.outputs = {ops::attention(query, shared, shared, mask, false, {})};
  check_sampled_configs(graph, {{{"keys", 50}}, {{"keys", 1}}, {{"keys", 0}}, {{"keys", 97}}});
}

}  // namespace tilestitch::test
