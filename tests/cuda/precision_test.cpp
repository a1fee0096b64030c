#include "autotune/search.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/panels.h"
#include "compiler/ops/routed.h"
#include "tests/cuda/support.h"
#include "tests/support/scrambled.h"

namespace tilestitch::test {
namespace {

/// Each product gets a random one of the configs that `suits` takes.
void check_products_where(const Graph& graph, const Predicate& suits,
                          const std::vector<Bindings>& sizes = {{}}, double tolerance = 0) {
  for (int sample = 0; sample < scaled_samples(1); ++sample)
    check_with_configs(graph, find_target("cuda"), where("splits", suits), sizes, tolerance);
}

bool is_streamed(const codegen::Config& it) { return it.knob("streamed").has_value(); }
bool is_tiled(const codegen::Config& it) { return it.knob("block").has_value(); }

/// Products by bytes and by nibbles. Neither depth fills a stage, nor do the columns fill a panel.
Graph integer_products(const Sym& rows, std::int64_t groups, std::int64_t columns) {
  const Target target = find_target("cuda");
  Graph graph;
  if (!rows.is_constant()) graph.symbols = {{"n", 9}};
  const std::int64_t depth = groups * ir::nibbles::kGroup;
  graph.outputs = {
      ops::byte_matmul(scrambled(graph, {rows, depth - 16}, DType::u8),
                       scrambled(graph, {depth - 16, columns}, DType::i8), target),
      ops::packed_matmul_of_nibbles(
          scrambled(graph, {rows, depth}, DType::i8),
          scrambled(graph, {columns, groups * ir::nibbles::kGroupBytes}, DType::u8), target)};
  return graph;
}

}  // namespace

TEST_CASE("tensor cores multiply bytes and nibbles exactly, over their whole range") {
  if (!has_gpus()) return;
  const Graph graph = integer_products(Sym::symbol("n"), 9, 70);
  for (const Predicate suits : {is_streamed, is_tiled})
    check_products_where(graph, suits, {{{"n", 1}}, {{"n", 37}}});
}

TEST_CASE("integer products are split over blocks") {
  if (!has_gpus()) return;
  for (const Predicate suits : {is_streamed, is_tiled}) {
    check_products_where(integer_products(3, 21, 9),
                         [&](const auto& it) { return suits(it) && it.knob("splits") > 1; });
  }
}

TEST_CASE("integer products read rows that are neither aligned nor contiguous") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value left = ops::transpose(input(graph, {44, 11}, DType::i8), 0, 1);
  graph.outputs = {
      ops::byte_matmul(left, scrambled(graph, {44, 33}, DType::i8), find_target("cuda"))};
  for (const Predicate suits : {is_streamed, is_tiled}) check_products_where(graph, suits);
}

TEST_CASE("the tuner finds that both families agree on nibbles of any bits") {
  if (!has_gpus()) return;
  const codegen::KernelStore store(gpu_settings(), find_target("cuda"));
  const fusion::Lowered program = lowered(integer_products(4, 8, 64), store.target());
  const auto product = std::ranges::find_if(program.kernels, [](const auto& it) {
    return it.kernel.anchor && it.kernel.anchor->format.has_nibbles;
  });
  const autotune::Problem problem{*product, store.target()};
  const auto record =
      autotune::search(problem, autotune::rank_configs(problem), {Tune::quick, 2, 600}, {}, store);
  REQUIRE(record.seconds.size() == 2);
  CHECK(record.seconds.begin()->first.starts_with("block="));
  CHECK(record.seconds.rbegin()->first.starts_with("streamed="));
  for (const auto& [config, seconds] : record.seconds) CHECK((seconds > 0 && seconds < 1));
}

TEST_CASE("each row of a routed integer product takes its own matrix") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value left = scrambled(graph, {21, 64}, DType::i8);
  const ir::Value routes = input(graph, {21}, DType::i64);  // They are 0, 1 or 2.
  for (const auto& [dtype, bytes] : {std::pair{DType::i8, 64}, {DType::u8, 36}}) {
    const ops::Quantized weights{scrambled(graph, {120, bytes}, dtype), input(graph, {120, 1})};
    graph.outputs.push_back(
        ops::quantized_routed_matmul(left, weights, 3, routes, find_target("cuda")));
  }
  check_products_where(graph, is_streamed);
}

TEST_CASE("codes with a scale for each group are decoded into shared memory") {
  if (!has_gpus()) return;
  Graph graph;
  for (const auto& [bits, left] : {std::pair{4, DType::bf16}, {8, DType::f32}}) {
    const ops::ScaledCodes weights{scrambled(graph, {96, 70}, DType::i32), bits,
                                   input(graph, {3, 70}), input(graph, {3, 70})};
    graph.outputs.push_back(
        ops::packed_matmul(input(graph, {19, 96}, left), weights, find_target("cuda")));
  }
  check_products_where(graph, is_tiled);  // Sums of such eighths are exact.
}

TEST_CASE("three products of TF32 keep the bits that one would lose") {
  if (!has_gpus()) return;
  Graph graph;
  const auto thirds = [&](const Shape& shape, bool transposed) {
    return matrices(graph, shape, transposed) * (1.0 / 3);
  };
  graph.outputs = {graph.add(Op::matmul, {thirds({40, 100}, false), thirds({100, 36}, true)},
                             {{"split", Sym(1)}})};
  check_products_where(
      graph, [](const auto& it) { return it.knob(codegen::kEngineKnob) == 1; }, {{}}, 5e-6);
}

TEST_CASE("a row is rotated by any number of threads") {
  if (!has_gpus()) return;
  Graph graph;
  graph.outputs = {graph.add(Op::hadamard, {input(graph, {5, 192})})};
  const auto check_where = [&](int lanes, int across) {
    const auto suits = [&](const auto& it) {
      return it.knob("lanes") == lanes && it.knob("across") == across;
    };
    check_with_configs(graph, find_target("cuda"), where("lanes", suits), {{}}, 0);
  };
  for (const int lanes : {1, 4, 32, 128}) check_where(lanes, 0);
  check_where(8, 1);
}

}  // namespace tilestitch::test
