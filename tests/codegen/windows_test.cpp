#include <algorithm>
#include <random>

#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/whole.h"
#include "compiler/passes/passes.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// Stencils get configs of their own family. Returns how many did.
int check_windows(const Graph& graph, const std::vector<Bindings>& sizes = {{}}) {
  static std::mt19937 random(3);
  int stencils = 0;
  const auto choose = [&](std::vector<codegen::Config> space) {
    const auto is_other = [](const auto& it) { return !to_string(it).starts_with("stencil"); };
    if (!std::ranges::all_of(space, is_other)) {
      std::erase_if(space, is_other);
      ++stencils;
    }
    return space[random() % space.size()];
  };
  for (const Target& target : runnable_targets()) check_with_configs(graph, target, choose, sizes);
  return stencils;
}

Graph with_channels_last(const Graph& graph) {
  return ir::remove_dead_code(ir::put_channels_last(graph, {}, find_target("host")));
}

}  // namespace

TEST_CASE("stencils are right at any size, step and layout, under random configs") {
  const Sym height = Sym::symbol("h");
  const Sym width = Sym::symbol("w");
  for (const bool is_last : {false, true}) {
    for (const std::int64_t step : {1, 2, 3}) {
      Graph graph;
      graph.symbols = {{"h", 21}, {"w", 70}};
      const Shape plane = step == 2 ? Shape{height, width} : Shape{21, 70};
      const ir::Value x =
          is_last ? ops::permute(input(graph, {2, plane[0], plane[1], 37}), {0, 3, 1, 2})
                  : input(graph, {2, 3, plane[0], plane[1]});
      const ops::Sliding sliding{{1, step}, {1, 3}, {2, 2}, {2, 1}};
      const ir::Value weight = input(graph, {x.size(1), 1, 3, 5});
      graph.outputs = {
          ops::convolution(x, weight, std::nullopt, sliding.over(x, {3, 5}), x.size(1).constant())};
      CHECK(check_windows(with_channels_last(ops::decompose(graph)),
                          {graph.symbols, {{"h", 2}, {"w", 1}}, {{"h", 40}, {"w", 301}}}) > 0);
    }
  }
}

TEST_CASE("products gather windows that straddle the rows of an image") {
  for (const std::int64_t step : {1, 2}) {
    Graph graph;
    graph.symbols = {{"w", 13}};
    const ir::Value x = input(graph, {2, 5, 9, Sym::symbol("w")});
    const ops::Sliding sliding{{step, step}, {1, 1}, {1, 1}, {1, 1}};
    const ir::Value y =
        ops::convolution(x, input(graph, {7, 5, 3, 3}), std::nullopt, sliding.over(x, {3, 3}), 1);
    graph.outputs = {y, ops::filter_gradient(input(graph, y.shape()), x, {3, 3}, sliding, 1)};
    CHECK(std::ranges::any_of(lowered(graph).kernels, [](const auto& it) {
      return it.kernel.anchor && it.kernel.anchor->gathered;
    }));
    check_windows(graph, {{{"w", 13}}, {{"w", 1}}, {{"w", 50}}});
  }
}

}  // namespace tilestitch::test
