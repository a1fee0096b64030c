#include <algorithm>

#include "compiler/ops/routed.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

constexpr std::int64_t kMatrices = 5;

/// Runs of 1, 3, 5 rows and so on, in which each matrix comes up several times.
ir::Value growing_runs(Graph& graph, const Sym& rows) {
  const ir::Value roots = ops::unary(Op::sqrt, ops::to_float(ops::iota(graph, {rows}, 0)));
  return ops::with_number(Op::rem, ops::cast(roots, DType::i64), kMatrices);
}

}  // namespace

TEST_CASE("routed products match the interpreter under any config") {
  const Target target = find_target("host");
  for (unsigned seed = 0; seed < 3; ++seed) {
    Graph graph;
    graph.symbols = {{"n", 40}};
    const Sym rows = seed == 0 ? Sym(90) : Sym::symbol("n");
    const ir::Value a = input(graph, {rows, 150});
    const ir::Value matrices = ops::transpose(input(graph, {kMatrices, 53, 150}), 1, 2);
    const ir::Value routes = growing_runs(graph, rows);
    graph.outputs = {
        ops::routed_matmul(a, matrices, routes),
        ops::packed_routed_matmul(a, matrices, routes, target) + ops::slice(a, 1, 0, 53)};
    check_with_configs(graph, target, at_random(seed), {{{"n", 1}}, {{"n", 330}}});
  }
}

TEST_CASE("sums over looked-up matrices can run side by side") {
  Graph graph;
  const ir::Value table = input(graph, {kMatrices, 12, 70});
  const ir::Value chosen = ops::index(table, {growing_runs(graph, 8)}, false);
  graph.outputs = {ops::reduce(Op::add, chosen * input(graph, {8, 1, 70}), {2}, false)};
  bool has_streams = false;
  check_with_configs(graph, find_target("host"), [&](const std::vector<codegen::Config>& space) {
    const auto found = std::ranges::find_if(space, [](const codegen::Config& it) {
      return to_string(it).find("streams=4") != std::string::npos;
    });
    has_streams |= found != space.end();
    return found != space.end() ? *found : space.front();
  });
  CHECK(has_streams);
}

TEST_CASE("a routed product refuses what it cannot read") {
  Graph graph;
  const ir::Value a = input(graph, {30, 8});
  const ir::Value matrices = input(graph, {kMatrices, 8, 8});
  check_throws([&] { ops::routed_matmul(a, matrices, growing_runs(graph, 29)); },
               {"the routes must be i64[30, 1]"});
  graph.outputs = {ops::routed_matmul(a, matrices, ops::iota(graph, {30}, 0))};
  const CompiledGraph compiled(graph, plain_settings());
  check_throws<IndexError>([&] { run(compiled, random_inputs(graph, {})); }, {"is out of bounds"});
}

}  // namespace tilestitch::test
