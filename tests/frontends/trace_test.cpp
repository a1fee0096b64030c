#include <map>
#include <stdexcept>

#include "compiler/ir/text.h"
#include "tests/support/public.h"

namespace tilestitch::test {

TEST_CASE("a trace has the operators that ran, in order, with their types") {
  const auto function = [](const Value& x, bool twice) {
    const Value y = twice ? exp(exp(x)) : x;
    sin(x);
    return transpose(y, 0, 1);
  };
  const auto graph = trace(function, whole(), counting({2, 3}), true);
  CHECK(operators_of(graph) == Names{"exp", "exp", "sin", "transpose"});
  CHECK(to_string(graph.nodes().front().results[0]) == "f32[2, 3]");
  CHECK(to_string(graph.nodes().back().results[0]) == "f32[3, 2]");
  CHECK(graph.admits(counting({2, 3}), true));
  CHECK_FALSE(graph.admits(counting({2, 3}), false));
  CHECK(to_string(ir::parse_graph(graph.text())) == graph.text());
}

TEST_CASE("composite operators become primitives, unless they are kept") {
  const auto function = [](const Value& x) { return softmax(x); };
  CHECK(operators_of(trace(function, whole(), counting({4}))) == Names{"softmax"});
  const auto expanded = trace(function, {}, counting({4}));
  CHECK(std::ranges::count(operators_of(expanded), "reduce") == 2);
  CHECK(expanded.nodes().back().origin.op == "softmax");
}

TEST_CASE("arguments and results may be nested") {
  const auto function = [](const std::map<std::string, std::vector<Value>>& named,
                           const std::optional<Value>& extra, const Dim& count, double scale) {
    const Value total = named.at("a")[0] + named.at("a")[1] + (extra ? *extra : literal(0));
    return std::tuple(std::map<int, Value>{{7, total * scale}}, count * 2, std::string("plain"));
  };
  const auto compiled = jit(function, options());
  const std::map<std::string, std::vector<Tensor>> named{{"a", {floats({1}), floats({2})}}};
  const auto [totals, doubled, text] = compiled(named, std::optional(floats({4})), 5, 0.5);
  CHECK(totals.at(7).to_vector() == Floats{3.5});
  CHECK(doubled == 10);
  CHECK(text == "plain");
  CHECK(std::get<0>(compiled(named, std::optional<Tensor>(), 5, 2.0)).at(7).to_vector() ==
        Floats{6});
}

TEST_CASE("only real mode has data, and changes the examples") {
  const Tensor x = floats({1, 2});
  Floats seen;
  const auto function = [&](const Value& v) { seen = example_of(v += 1).to_vector(); };
  trace(function, {}, x);
  CHECK(seen == Floats{2, 3});
  CHECK(x.to_vector() == Floats{2, 3});
  check_throws([&] { trace(function, {.mode = Mode::fake}, x); }, {"no data", "Mode::real"});
  const Tensor hollow = Tensor::borrow(nullptr, DType::f32, {1 << 20, 1 << 20});
  CHECK(trace([](const Value& v) { return -v; }, {.mode = Mode::fake}, hollow).admits(hollow));
  check_throws([&] { trace([](const Value& v) { return -v; }, {}, hollow); }, {"needs data"});
}

TEST_CASE("captured tensors have names, and need consent in a trace without data") {
  const Tensor weight = floats({1, 2});
  const Tensor other = floats({3, 4});
  const auto function = [&](const Value& x) {
    return x * parameter("gain", weight) + other + other;
  };
  const auto captures = trace(function, {}, floats({0, 0})).captures();
  CHECK(captures.size() == 2);
  CHECK(captures.at("gain").data() == weight.data());
  CHECK(captures.at("constant_1").data() == other.data());
  check_throws([&] { trace(function, {.mode = Mode::fake}, weight); }, {"allow_captures"});
  CHECK(trace(function, {.mode = Mode::fake, .allow_captures = true}, weight).captures().size() ==
        2);
}

TEST_CASE("a literal is new at every call") {
  const auto function = jit([] { return constant(floats({1, 5})) += 2; }, options());
  CHECK(function().to_vector() == Floats{3, 7});
  CHECK(function().to_vector() == Floats{3, 7});
}

TEST_CASE("values made of literals can be read, and others are never baked in silently") {
  const Tensor captured = integers({4});
  const auto read = [&](const auto& function, const TraceOptions& how) {
    std::int64_t answer = -1;
    trace([&](const Value& x) { answer = function(x); }, how, integers({9}));
    return answer;
  };
  CHECK(read([](const Value&) { return item(literal(1) + 2); }, {.mode = Mode::fake}) == 3);
  CHECK(read([](const Value& x) { return item(x); }, {.bake_data = true}) == 9);
  CHECK(read([](const Value& x) { return x > 3 ? 1 : 0; }, {.bake_data = true}) == 1);
  check_throws([&] { read([](const Value& x) { return item(x); }, {}); },
               {"item", "Mode::symbolic"});
  check_throws([&] { read([&](const Value&) { return item(captured); }, {}); }, {"baked"});
  check_throws(
      [&] { read([](const Value&) { return item(sum(full({9}, 1, DType::i64), {0})); }, {}); },
      {"baked"});
  check_throws([&] { read([](const Value& x) { return item(x) > 3; }, symbolic()); },
               {"depends on data", "cond()"});
  check_throws([&] { read([](const Value&) { return arange(2) ? 1 : 0; }, {}); }, {"ambiguous"});
}

TEST_CASE("nodes know their call, their scopes and their line, and errors show them") {
  int line = 0;
  const auto function = [&](const Value& x, const Value& w) {
    const auto outer = TraceScope::named("encoder");
    const Value first = matmul(x, x);
    const auto inner = TraceScope::named("head");
    line = __LINE__ + 1;
    return matmul(first, w);
  };
  const Tensor x = counting({2, 2});
  const auto nodes = trace(function, {}, x, x).nodes();
  const std::string place = std::string(__FILE__) + ':' + std::to_string(line);
  CHECK(nodes.back().origin == Origin{"matmul", "matmul_2", "encoder.head", place});
  CHECK(nodes.front().origin == Origin{});
  const std::string shown = "matmul_2 in encoder.head at " + place;
  CHECK(mentions(jit(function, options()).explain(x, x), "matmul_1 in encoder at "));
  check_throws([&] { trace(function, {}, x, counting({3, 2})); }, {"inner sizes", shown});
  const auto rows = jit([](const Value& t, const Value& i) { return embedding(t, i); }, options());
  check_throws<IndexError>([&] { rows(x, integers({2})); }, {"embedding_1 at ", __FILE__});
}

TEST_CASE("the tracer can be asked about a value, and paused") {
  std::optional<Value> escaped;
  CHECK_FALSE(is_tracing());
  trace(
      [&](const Value& x) {
        escaped = exp(x);
        CHECK(node_of(*escaped)->op == "exp");
        {
          const auto paused = TraceScope::paused();
          CHECK_FALSE(is_tracing());
          CHECK(jit([](const Value& v) { return -v; }, options())(floats({1})).data()[0] == -1);
        }
        CHECK(is_tracing());
      },
      {}, floats({1}));
  CHECK_FALSE(node_of(*escaped));
}

TEST_CASE("a trace within a trace adds nothing until it is called") {
  for (const bool calls : {false, true}) {
    const auto outer = [&](const Value& x) {
      const auto inner = trace([](const Value& v) { return sin(v); }, whole(), x);
      CHECK(operators_of(inner) == Names{"sin"});
      return exp(calls ? inner(x) : x);
    };
    CHECK(operators_of(trace(outer, whole(), floats({1}))) ==
          (calls ? Names{"sin", "exp"} : Names{"exp"}));
  }
  const auto doubled = jit([](const Value& v) { return v * 2; }, options());
  CHECK(
      jit([&](const Value& v) { return doubled(doubled(v)); }, options())(floats({1})).data()[0] ==
      4);
}

TEST_CASE("a failed trace logs its partial graph, and leaves no state behind") {
  const LogRecorder log;
  const auto function = [](const Value& x) {
    const auto scope = TraceScope::named("doomed");
    tanh(x);
    throw std::out_of_range("from the user");
  };
  check_throws<std::out_of_range>([&] { trace(function, {}, floats({1})); }, {"from the user"});
  CHECK(mentions(log.text, "tanh("));
  CHECK(mentions(log.text, "strides=[1]"));
  CHECK_FALSE(is_tracing());
}

// --- Decompositions ---

namespace {

const Decompositions& silu_table() {
  static const Decompositions table{{"silu", [](const Call& call) {
                                       return Values{call.operands[0] * sigmoid(call.operands[0])};
                                     }}};
  return table;
}

}  // namespace

TEST_CASE("a rule is traced in place of its operator, recursively, unless it declines") {
  Decompositions table = silu_table();
  table["sigmoid"] = [](const Call& call) { return Values{1 / (exp(-call.operands[0]) + 1)}; };
  table["softmax"] = [](const Call& call) -> std::optional<Values> {
    if (call.integers.at("axis")[0] != 0) return std::nullopt;
    return Values{exp(log_softmax(call.operands[0], 0))};
  };
  const auto function = [](const Value& x) { return softmax(softmax(silu(x), 0), 1); };
  TraceOptions how{.decompositions = table, .keep_composites = true};
  CHECK(operators_of(trace(function, how, counting({2, 2}))) ==
        Names{"neg", "exp", "add", "div", "mul", "log_softmax", "exp", "softmax"});
  how.may_decompose = [](const Origin&, const Call& call) { return call.op == "silu"; };
  CHECK(operators_of(trace(function, how, counting({2, 2}))) ==
        Names{"sigmoid", "mul", "softmax", "softmax"});

  const Decompositions wrong{
      {"exp", [](const Call& call) { return Values{sum(call.operands[0], {0})}; }}};
  check_throws([&] { trace(function, {.decompositions = wrong}, counting({2, 2})); },
               {"decomposition of exp gives [f32[2]]"});
}

TEST_CASE("a table holds for its scope, also when that ends with an error") {
  const auto function = [](const Value& x) {
    try {
      const auto scope = TraceScope::decomposing(silu_table());
      reshape(silu(x), {7});
    } catch (const UserError&) {
      return silu(x);
    }
    return x;
  };
  CHECK(operators_of(trace(function, whole(), floats({1}))) == Names{"sigmoid", "mul", "silu"});
}

TEST_CASE("a graph can be decomposed later, whole or in part") {
  const Tensor weight = floats({2, 3});
  const auto function = [&](const Value& x) {
    const Value y = silu(x * parameter("gain", weight));
    return cond(
        sum(y, {0}) > 0, [&] { return Values{silu(silu(y))}; }, [&] { return Values{y}; })[0];
  };
  const Tensor x = floats({1, 2});
  const auto graph = trace(function, whole(), x);
  const auto silus = [](const TracedGraph& it) {
    int count = 0;
    const std::string text = it.text();
    for (auto at = text.find("name=\"silu\""); at != std::string::npos;
         at = text.find("name=\"silu\"", at + 1)) {
      ++count;
    }
    return count;
  };
  const auto only = [&](const std::string& name) {
    return graph.decomposed(silu_table(),
                            [&](const NodeInfo& it) { return it.origin.name == name; });
  };
  const auto all = graph.decomposed(silu_table());
  CHECK(silus(graph) == 3);
  CHECK(silus(all) == 0);
  CHECK(silus(only("silu_1")) == 2);
  CHECK(silus(only("cond_1")) == 1);
  CHECK(all.captures().contains("gain"));
  check_close({jit(all, options())(x)}, {jit(function, options())(x)}, 1e-6);
}

}  // namespace tilestitch::test
