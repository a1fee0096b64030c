#include <cmath>
#include <cstdlib>

#include "codegen/generator.h"
#include "compiler/ir/text.h"
#include "compiler/ops/selection.h"
#include "tests/cuda/support.h"
#include "tests/support/all_operators.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {
namespace {

void check_where(const Graph& graph, Predicate suits, const std::vector<Bindings>& sizes = {{}}) {
  check_with_configs(graph, find_target("cuda"), where("threads", std::move(suits)), sizes);
}

/// RANDOM_GRAPHS in the environment asks for a longer run, and FIRST_SEED for other graphs.
void check_random_graphs(bool symbolic, const std::vector<Bindings>& sizes) {
  const auto number = [](const char* name, unsigned long otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoul(text) : otherwise;
  };
  const unsigned long first = number("FIRST_SEED", 0);
  for (unsigned seed = first; seed < first + number("RANDOM_GRAPHS", 25); ++seed) {
    const Graph graph = random_graph(seed, symbolic);
    INFO("seed " << seed << "\n" << to_string(graph));
    check_sampled(graph, 1, sizes);
  }
}

}  // namespace

TEST_CASE("every elementwise operator matches the interpreter on edge values") {
  if (!has_gpus()) return;
  for (int dtype = 0; dtype <= static_cast<int>(DType::f64); ++dtype)
    check_all_operators(static_cast<DType>(dtype), gpu_settings());
}

TEST_CASE("random graphs match the interpreter, under random configs") {
  if (has_gpus()) check_random_graphs(false, {{}});
}

TEST_CASE("random graphs with a symbolic size match the interpreter") {
  if (has_gpus()) check_random_graphs(true, {{{"n", 19}}, {{"n", 3}}, {{"n", 16}}});
}

TEST_CASE("wide loads and stores are right for ragged ends, offsets and broadcasts") {
  if (!has_gpus()) return;
  for (const DType dtype : {DType::i8, DType::bf16, DType::f64}) {
    Graph graph;
    graph.symbols = {{"n", 1003}};
    const ir::Value x = input(graph, {Sym::symbol("n")}, dtype);
    const ir::Value y = input(graph, {7, 49}, dtype);
    graph.outputs = {
        x * x, ops::slice(y, 1, 1, 48) + input(graph, {48}, dtype) * input(graph, {7, 1}, dtype)};
    check_where(graph, [](const auto& it) { return it.knob("vector") == 8; },
                {{{"n", 1003}}, {{"n", 5}}, {{"n", 0}}});
  }
}

TEST_CASE("transposes go through shared memory") {
  if (!has_gpus()) return;
  for (const auto& [tile, vector] : {std::pair{32, 1}, {64, 1}, {32, 4}, {64, 8}}) {
    const Shape shape = vector == 1 ? Shape{2, 70, 45} : Shape{2, 72, 40};
    Graph graph;
    const ir::Value turned = ops::cast(matrices(graph, shape, true, DType::f16), DType::f32);
    graph.outputs = {turned + input(graph, shape) * matrices(graph, shape, true)};
    check_where(graph, [tile = tile, vector = vector](const auto& it) {
      return it.knob("transposed") == tile && it.knob("vector") == vector;
    });
  }
}

TEST_CASE("rows are reduced by a thread, a part of a warp, a warp and a block") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = input(graph, {11, 1048});
  graph.outputs = {ops::softmax(x, -1),
                   ops::layer_norm(x, 1, input(graph, {1048}), {}, 1e-5).output};
  for (const int lanes : {1, 8, 32, 128, 1024})
    check_where(
        graph, [&](const auto& it) { return it.knob("lanes") == lanes && it.knob("across") == 0; });
  check_where(graph, [](const auto& it) { return it.knob("across") == 1; });
}

TEST_CASE("rows of symbolic length are right when they outgrow their example") {
  if (!has_gpus()) return;
  Graph graph;
  graph.symbols = {{"rows", 3}, {"n", 40}};
  const ir::Value x = input(graph, {Sym::symbol("rows"), Sym::symbol("n")});
  graph.outputs = {ops::softmax(x, -1), ops::scan(Op::add, x, -1),
                   ops::sort_order(x, 1, false, x.size(1))};
  check_sampled(graph, 3,
                {{{"rows", 3}, {"n", 700}}, {{"rows", 300}, {"n", 3}}, {{"rows", 2}, {"n", 0}}});
}

TEST_CASE("long reductions are split over blocks, and keep their digits") {
  if (!has_gpus()) return;
  Graph graph;
  graph.outputs = {ops::reduce(Op::add, input(graph, {200'003}), {0}, false),
                   ops::reduce(Op::max, input(graph, {4100, 36}), {0}, false)};
  CHECK(check_compiled(graph, gpu_settings()).kernels.size() >= 4);

  constexpr std::int64_t kCount = 1'000'001;
  Graph mean;
  mean.outputs = {ops::mean(input(mean, {kCount}), {0}, false)};
  const Tensor tenths = filled({kCount}, 0.1F);
  CHECK(std::fabs(run(CompiledGraph(mean, gpu_settings()), {tenths})[0].data()[0] - 0.1) < 1e-7);
}

TEST_CASE("shared kernels take their offsets, literals and sizes from each launch") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = input(graph, {40, 4, 16});
  const ir::Value weight = input(graph, {16, 16}) * 0.125;
  ir::Value state = input(graph, {4, 16});
  std::vector<ir::Value> parts;
  for (int t = 0; t < 16; ++t) {
    const ir::Value step = ops::reshape(ops::slice(x, 0, t, 1), {4, 16});
    state = ops::unary(Op::tanh, ops::matmul(state, weight) + step * (0.125 * (t + 2)));
    for (int i = 0; i < 5; ++i) parts.push_back(ops::slice(state, 1, i, 8 + i % 2));
  }
  graph.outputs = {ops::concat(parts, 1)};
  for (int length = 32; length < 40; ++length) {
    const ir::Value seen = ops::transpose(ops::slice(x, 0, 0, length), 0, 1);
    graph.outputs.push_back(ops::softmax(seen, 1));
    graph.outputs.push_back(ops::attention(seen, seen, seen, {}, true, {}));
  }
  CHECK(lowered(graph).kernels.size() < 16);  // Of 112 launches.
  check_sampled(graph, 2, {{}}, 1e-4);
}

TEST_CASE("scans and sorts are right across warps") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = input(graph, {3, 517});
  graph.outputs = {ops::scan(Op::add, x, 1), ops::sort_order(x, 1, true, 100),
                   ops::scan(Op::mul, input(graph, {5, 9}), 1)};
  check_sampled(graph, 4);
}

TEST_CASE("the greatest few of a long row are found chunk by chunk, ties in order") {
  if (!has_gpus()) return;
  Graph graph;
  graph.outputs = {ops::sort_order(input(graph, {4500, 2}), 0, true, 300)};
  CHECK(mentions(to_string(check_compiled(graph, gpu_settings())), "of [2048]"));
}

TEST_CASE("the parts of a concat are read in whole vectors") {
  if (!has_gpus()) return;
  Graph graph;
  const auto part = [&](std::int64_t width) { return input(graph, {5, width}, DType::bf16); };
  graph.outputs = {ops::concat({part(16), part(24), part(4), part(12)}, 1)};
  const auto is_wide = [](const auto& it) { return it.knob("vector") == 8; };
  check_where(graph, is_wide);
  const fusion::Lowered program = lowered(graph);
  const Target target = find_target("cuda");
  const codegen::Config config =
      where("threads", is_wide)(codegen::config_space({program.kernels.at(0), target}));
  const std::string source = config.emit(program.kernels[0].kernel, target).text;
  CHECK(mentions(source, "Pack<bf16, 8>::load(&in1["));
}

TEST_CASE("of colliding updates the last wins, and combining ones all count") {
  if (!has_gpus()) return;
  for (const DType dtype : {DType::f32, DType::f16, DType::i64, DType::i8}) {
    for (const auto combine : {std::optional<Op>(), {Op::add}, {Op::max}}) {
      Graph graph;
      graph.outputs = {ops::index_put(input(graph, {5, 12}, dtype),
                                      {input(graph, {40}, DType::i64)},
                                      input(graph, {40, 12}, dtype), combine, false)};
      check_where(graph, [&](const auto& it) { return it.knob("in order") != 1; });
      if (dtype != DType::f32) continue;
      int in_order = 0;
      check_with_configs(graph, find_target("cuda"), [&](const auto& space) {
        in_order += space.back().knob("in order") == 1 ? 1 : 0;
        return space.back();
      });
      CHECK(in_order == 1);
    }
  }
}

}  // namespace tilestitch::test
