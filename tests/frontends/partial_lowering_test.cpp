#include "compiler/ir/text.h"
#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

Value counted_up(Value x, int steps) {
  for (int i = 0; i < steps; ++i) x = x + 1;
  return x;
}

/// Stretches of 12, 9 and 10 operators, with one and then two calls of abs between them.
Value three_stretches(const Value& x) {
  return counted_up(abs(abs(counted_up(abs(counted_up(x, 12)), 9))), 10);
}

bool is_not_abs(const NodeInfo& node) { return node.op != "abs"; }

}  // namespace

TEST_CASE("refused operators and short subgraphs run in the interpreter, each with its reason") {
  Options chosen = options();
  chosen.min_ops = 10;
  std::vector<std::size_t> asked;
  Names dumped;
  const Lowering lowering{
      .lower_operator = is_not_abs,
      .lower_subgraph =
          [&](const auto& operators) { return asked.emplace_back(operators.size()) > 0; },
      .dumper =
          [&](const std::string& text) {
            return std::to_string(dumped.emplace_back(text).size());
          }};
  const auto compiled = jit(three_stretches, chosen, {}, lowering);
  CHECK(compiled(floats({-20, 0})).to_vector() == Floats{27, 31});
  CHECK(std::vector(asked.begin(), asked.begin() + 3) == std::vector<std::size_t>{12, 9, 10});
  REQUIRE(dumped.size() == 2);
  CHECK(std::ranges::count(ir::parse_graph(dumped[1]).nodes(), Op::add, &ir::Node::op) == 10);
  CHECK(ir::parse_graph(dumped[1]).outputs.size() == 1);
  const auto breaks = compiled.breaks(floats({0, 0}));
  REQUIRE(breaks.size() == 12);
  CHECK(breaks[0].reason == "lower_operator refused it");
  CHECK(breaks[0].origin.name == "abs_1");
  CHECK(breaks[1].reason == "its subgraph has 9 operator(s), and min_ops is 10");

  chosen.fallback = Policy::error;
  check_throws([&] { jit(three_stretches, chosen, {}, lowering)(floats({0})); },
               {"abs: lower_operator", __FILE__});
}

TEST_CASE("with every subgraph refused, nothing is compiled and the results stay") {
  const auto function = [](const Value& x) {
    const auto [values, places] = topk(softmax(x), 2);
    return Values{values * x.size(0), places};
  };
  const auto interpreted =
      jit(function, options(), symbolic(), {.lower_subgraph = [](const auto&) { return false; }});
  check_close(interpreted(counting({3, 5})), jit(function, options())(counting({3, 5})), 1e-6);
  CHECK(interpreted.breaks(counting({3, 5})).at(0).reason == "lower_subgraph refused its subgraph");
}

TEST_CASE("the dumper's label is on a subgraph's log lines and its profiler range") {
  const LogRecorder log;
  int labels = 0;
  Names ranges;
  const Lowering lowering{
      .lower_operator = is_not_abs,
      .dumper = [&](const std::string&) { return "part " + std::to_string(labels++); },
      .profiler =
          [&](const std::string& label, const auto& run) {
            ranges.push_back(label);
            run();
          }};
  const auto compiled = jit(three_stretches, options(), {}, lowering);
  compiled(floats({1}));
  compiled(floats({2}));
  CHECK(ranges == Names{"part 0", "part 1", "part 2", "part 0", "part 1", "part 2"});
  CHECK(mentions(log.text, "part 2: compiling"));
  CHECK(mentions(log.text, "part 2: compiled in"));
  CHECK(mentions(log.text, "break at abs: lower_operator refused it"));
}

TEST_CASE("a subgraph is compiled when a call first gets to it, and again after a failure") {
  const TemporaryFolder cache;
  const auto function = [](const Value& x) {
    return cond(x > 0, [&] { return Values{x * 5}; }, [&] { return Values{x - 5}; })[0];
  };
  const auto eager = jit(function, {.cache_dir = cache.path()});
  const auto strict = jit(function, {.compile = Policy::error, .cache_dir = cache.path()});
  eager(floats({1}));
  CHECK(strict(floats({1})).data()[0] == 5);
  check_throws([&] { strict(floats({-1})); }, {"lacks the kernel"});
  eager(floats({-1}));
  CHECK(strict(floats({-1})).data()[0] == -6);
}

TEST_CASE("custom operators run in order, even unused, and get the strides that they ask for") {
  std::vector<Tensor> seen;
  const CustomOperator note{
      .name = "note",
      .run =
          [&](const auto& operands) { return std::vector{seen.emplace_back(operands[0]).clone()}; },
      .axis_orders = {{1, 0}}};
  const auto function = [&](const Value& x) {
    note({x + 1});
    return note({x + 2})[0] * 2;
  };
  const auto compiled = jit(function, options());
  CHECK(compiled.breaks(counting({2, 3})).at(1).reason == "it is a custom operator");
  seen.clear();
  CHECK(compiled(counting({2, 3})).to_vector() == Floats{4, 6, 8, 10, 12, 14});
  REQUIRE(seen.size() == 2);
  CHECK(seen[0].data()[0] == 1);
  CHECK(seen[1].strides() == Sizes{1, 2});
  check_throws([&] { trace(function, symbolic(), counting({2, 3})); }, {"note needs result_types"});

  const CustomOperator liar{
      .name = "liar",
      .run = [](const auto&) { return std::vector{floats({1})}; },
      .result_types =
          [](const Values& it) { return std::vector{TensorType{DType::f32, it[0].shape()}}; }};
  const auto lying = jit([&](const Value& x) { return liar({x}); }, options(), symbolic());
  check_throws([&] { lying(counting({4})); }, {"liar: result 0 is f32[1]", "f32[4]"});
}

}  // namespace tilestitch::test
