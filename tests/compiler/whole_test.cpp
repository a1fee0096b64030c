#include "compiler/ops/whole.h"
#include "base/text.h"

#include <algorithm>

#include "compiler/ir/text.h"
#include "compiler/ops/windows.h"
#include "compiler/ops/winograd.h"
#include "compiler/passes/passes.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

ir::Value convolved(Graph& graph, const Shape& image, const Shape& filters,
                    std::int64_t groups = 1) {
  const ir::Value x = input(graph, image);
  const ops::Sliding sliding{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  return ops::convolution(x, input(graph, filters, DType::f32, true), std::nullopt,
                          sliding.over(x, {filters[2], filters[3]}), groups);
}

std::vector<std::string> sources_in(const Report& report) {
  std::vector<std::string> sources(report.kernels.size());
  std::ranges::transform(report.kernels, sources.begin(), &Report::Kernel::source);
  return sources;
}

}  // namespace

TEST_CASE("attention is found however its softmax, its scale and its mask are spelled") {
  for (int spelling = 0; spelling < 4; ++spelling) {
    INFO("spelling " << spelling);
    Graph graph;
    const ir::Value product = ops::matmul(input(graph, {2, 20, 8}), input(graph, {2, 8, 24}));
    const ir::Value scale = ops::like(product, 0.25);
    const ir::Value mask = input(graph, {20, 24});
    const ir::Value scores = spelling % 2 == 0 ? product * scale + mask : mask + scale * product;
    const ir::Value raised = ops::unary(Op::exp, scores - ops::reduce(Op::max, scores, {2}, true));
    const ir::Value total = ops::reduce(Op::add, raised, {2}, true);
    const ir::Value inverse = ops::like(total, 1.0) / total;
    const std::array weights{raised / total, inverse * raised, raised * inverse,
                             ops::softmax(scores, -1)};
    graph.outputs = {ops::matmul(weights.at(spelling), input(graph, {2, 24, 16}))};
    const Report report = check_compiled(graph);
    CHECK(report.kernels.back().summary.starts_with("attention"));
  }
}

TEST_CASE("a softmax that is no part of attention keeps the user's own arithmetic") {
  Graph graph;
  const ir::Value x = input(graph, {7, 9});
  const ir::Value raised = ops::unary(Op::exp, x - ops::reduce(Op::max, x, {0}, true));
  graph.outputs = {raised / ops::reduce(Op::add, raised, {0}, true)};
  const Graph whole = ir::recognize_whole_operators(graph);
  CHECK(whole.outputs[0].op() == Op::softmax);
  CHECK(to_string(ops::decompose(whole)) == to_string(graph));
}

TEST_CASE("a convolution gets the same kernels whether it comes whole or as primitives") {
  for (const std::int64_t groups : {1, 2, 16}) {
    Graph graph;
    graph.outputs = {ops::relu(convolved(graph, {2, 16, 6, 5}, {16, 16 / groups, 3, 3}, groups))};
    const Graph primitives = ops::decompose(graph);
    CHECK(ops::has_whole_operators(graph));
    CHECK_FALSE(ops::has_whole_operators(primitives));
    const TemporaryFolder other;  // Or else the second would find the plan of the first.
    Settings settings = plain_settings();
    settings.cache_dir = other.path();
    CHECK(sources_in(check_compiled(graph)) == sources_in(check_compiled(primitives, settings)));
  }
}

TEST_CASE("a product that only resembles a convolution is left a product") {
  const auto graph_with = [](std::string_view view, std::string_view filters) {
    return ir::parse_graph(
        fmt::format("tilestitch graph 1\n"
                    "%0 = input() strides=[16, 8, 1] : f32[1, 2, 8]\n"
                    "%1 = strided(%0) {} : f32[1, 2, 2, 3]\n"
                    "%2 = reshape(%1) : f32[1, 1, 4, 3]\n"
                    "%3 = input() strides=[12, 12, 4, 1] weight=1 : f32[1, 1, {}, 4]\n"
                    "%4 = broadcast(%3) : f32[1, 1, 3, 4]\n"
                    "%5 = matmul(%4, %2) : f32[1, 1, 3, 3]\n"
                    "return(%5)\n",
                    view, filters));
  };
  const auto check = [](const Graph& graph, bool is_convolution) {
    CHECK(ops::has_whole_operators(ir::recognize_whole_operators(graph)) == is_convolution);
    check_compiled(graph);
  };
  const char* const windows = "dilation=[1] offset=0 steps=[2] strides=[16, 8, 1, 2]";
  check(graph_with(windows, "3"), true);
  check(graph_with(windows, "1"), false);
  check(graph_with("dilation=[1] offset=2 steps=[2] strides=[16, 8, 1, 2]", "3"), false);
  check(graph_with("dilation=[1] offset=0 steps=[1] strides=[16, 8, 1, 2]", "3"), false);
  check(graph_with("dilation=[1] offset=0 steps=[2] strides=[16, 4, 1, 2]", "3"), false);
}

TEST_CASE("Winograd's algorithm is used where its transforms and its larger weights pay") {
  const auto pays = [](std::int64_t batch, std::int64_t channels, std::int64_t side) {
    Graph graph;
    const ir::Value result =
        convolved(graph, {batch, channels, side, side}, {channels, channels, 3, 3});
    return ops::best_winograd_tile(*result.node, find_target("x86-64-v4"), nullptr) != 0;
  };
  CHECK(pays(1, 64, 56));
  CHECK(pays(1, 256, 14));
  CHECK_FALSE(pays(1, 512, 7));  // It would wait for four times the weights.
  CHECK(pays(16, 512, 7));
  CHECK_FALSE(pays(1, 24, 112));
  CHECK_FALSE(pays(256, 256, 1));  // Nearly all of each tile would be padding.
}

}  // namespace tilestitch::test
