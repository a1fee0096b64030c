#include "compiler/ops/ruled_attention.h"

#include "compiler/ir/text.h"
#include "compiler/ops/gradients.h"
#include "compiler/passes/passes.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// Its rule reads a tensor along each axis. Its blocks fit no tile, and come in all three states.
ops::RuledAttention ragged_attention(Graph& graph, const Sym& queries, const Sym& keys,
                                     DType dtype) {
  const ir::Value bias = input(graph, {queries, keys}, dtype);
  const ir::Value sees = input(graph, {queries, 1}, DType::boolean);
  const ir::Value is_seen = input(graph, {keys}, DType::boolean);
  const auto rule = [=](ir::Value scores) {
    const ir::Value bent = ops::unary(Op::tanh, scores);
    return ops::ScoreRule{bent + bias, sees & is_seen, -(bent * bent) + 1.0};
  };
  const Shape table{ceil_div(queries, 21), ceil_div(keys, 40)};
  const ir::Value states = ops::with_number(
      Op::rem, ops::iota(graph, table, 0) + ops::iota(graph, table, 1), std::int64_t{3});
  return {input(graph, {2, queries, 12}, dtype),
          matrices(graph, {1, keys, 12}, true, dtype),
          input(graph, {2, keys, 21}, dtype),
          0.4,
          rule,
          ops::BlockTable{states, 21, 40}};
}

void add_both_passes(Graph& graph, const ops::RuledAttention& attention) {
  const auto [output, lse] = ops::flex_attention(attention, true);
  const ir::Value cotangent = input(graph, output.shape(), output.dtype());
  graph.outputs = ops::attention_gradients(attention, {output, lse.value(), cotangent});
  graph.outputs.back() = output;
}

int count_of(const Graph& graph, Op op) {
  return static_cast<int>(std::ranges::count(graph.nodes(), op, &ir::Node::op));
}

}  // namespace

TEST_CASE("ruled attention and its backward pass are right on each target") {
  Graph graph;
  graph.symbols = {{"queries", 45}, {"keys", 600}};
  add_both_passes(graph,
                  ragged_attention(graph, Sym::symbol("queries"), Sym::symbol("keys"), DType::f32));
  for (unsigned seed = 0; const Target& target : runnable_targets()) {
    const Graph planned = ir::plan_ruled_attention(graph, target);
    CHECK(to_string(planned).find("parts=2") != std::string::npos);
    check_with_configs(planned, target, at_random(++seed),
                       {{{"queries", 45}, {"keys", 275}},
                        {{"queries", 1}, {"keys", 3}},
                        {{"queries", 5}, {"keys", 0}},
                        {{"queries", 0}, {"keys", 5}}});
  }
}

TEST_CASE("ruled attention is right in f64, reads back from its text, and decomposes") {
  Graph graph;
  add_both_passes(graph, ragged_attention(graph, 30, 50, DType::f64));
  const std::string text = to_string(graph);
  CHECK(text.starts_with("tilestitch graph 3\n"));
  CHECK(to_string(ir::parse_graph(text)) == text);
  check_compiled(graph);
  const Graph for_gpu = ir::plan_ruled_attention(graph, find_target("sm_80"));  // It has no f64.
  CHECK(count_of(for_gpu, Op::flex_attention) + count_of(for_gpu, Op::attention_backward) == 0);
}

TEST_CASE("a rule must take each score by itself") {
  Graph graph;
  const ir::Value x = input(graph, {8, 8});
  const auto refused = [&](const std::function<ops::ScoreRule(ir::Value)>& rule, const char* why) {
    check_throws([&] { ops::flex_attention({x, x, x, 1, rule}, false); }, {why});
  };
  const ir::Value all = ops::literal(graph, 1.0, DType::boolean);
  refused([&](ir::Value it) { return ops::ScoreRule{ops::transpose(it, 0, 1), all}; },
          "cannot permute");
  refused([&](ir::Value it) { return ops::ScoreRule{ops::reduce(Op::add, it, {1}, true), all}; },
          "cannot reduce");
  refused([&](ir::Value it) { return ops::ScoreRule{it, ops::less(it, x)}; }, "must not depend");
}

TEST_CASE("the derivative of attention goes by blocks, and runs attention once") {
  Graph graph;
  const std::vector<ir::Value> x{input(graph, {2, 9, 4}), input(graph, {2, 7, 4}),
                                 input(graph, {2, 7, 5})};
  const ir::Value y =
      ops::attention(x[0], x[1], x[2], input(graph, {9, 7}, DType::boolean), true, {});
  graph.outputs = ops::gradients({y}, {y}, x);
  const Graph planned = ir::remove_dead_code(
      ir::merge_common_subexpressions(ir::plan_ruled_attention(graph, find_target("host"))));
  CHECK(count_of(planned, Op::attention) == 1);
  CHECK(count_of(planned, Op::attention_backward) == 1);
  CHECK(count_of(planned, Op::matmul) == 0);
  check_compiled(graph);
}

}  // namespace tilestitch::test
