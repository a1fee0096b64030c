#include "compiler/ir/text.h"
#include "tests/support/public.h"

namespace tilestitch::test {

TEST_CASE("a branch on a size records a guard") {
  const auto function = [](const Value& x) { return x.size(0) < 20 ? -x : x; };
  const auto graph = trace(function, symbolic(), counting({3, 4}));
  CHECK(graph.symbols() == std::map<std::string, std::int64_t>{{"s0", 3}, {"s1", 4}});
  CHECK(graph.guards() == Names{"s0 <= 19"});
  CHECK(graph.admits(counting({4, 5})));
  CHECK_FALSE(graph.admits(counting({25, 5})));
  CHECK(to_string(ir::parse_graph(graph.text())) == graph.text());

  const auto compiled = jit(function, options(), symbolic());
  CHECK(compiled(filled({3, 4}, 1)).data()[0] == -1);
  CHECK(compiled(filled({25, 4}, 1)).data()[0] == 1);
}

TEST_CASE("equal sizes share a symbol only if the program forces it") {
  const Tensor square = counting({4, 4});
  const auto product = trace([](const Value& a, const Value& b) { return matmul(a, b); },
                             symbolic(), square, square);
  CHECK(product.symbols().size() == 3);
  CHECK(product.admits(counting({2, 3}), counting({3, 5})));
  CHECK_FALSE(product.admits(counting({2, 3}), counting({4, 5})));
  const auto pinned = trace([](const Value& x) { return x + arange(4); }, symbolic(), square);
  CHECK(pinned.admits(counting({9, 4})));
  CHECK_FALSE(pinned.admits(counting({4, 9})));
}

TEST_CASE("one symbolic trace serves every size, 0 and 1 included") {
  int traces = 0;
  const Tensor weight = counting({3, 2});
  const auto function = [&](const Value& x) {
    ++traces;
    return std::pair(sum(softmax(matmul(x, weight)), {1}) * x.numel(), x.size(0) * 2 + 1);
  };
  const auto compiled = jit(function, options(), symbolic());
  compiled(counting({5, 3}));
  const std::int64_t compiles = stats().kernels_compiled;
  for (const std::int64_t rows : {0, 1, 2, 300}) {
    const auto [totals, odd] = compiled(counting({rows, 3}));
    check_close({totals}, {filled({rows}, 3.0F * static_cast<float>(rows))}, 1e-6);
    CHECK(odd == 2 * rows + 1);
  }
  CHECK(traces == 1);
  CHECK(stats().kernels_compiled == compiles);
}

TEST_CASE("an integer argument is a symbol, and a slice by it is guarded") {
  int traces = 0;
  const auto function = [&](const Value& x, const Dim& start, const Dim& shift) {
    ++traces;
    return narrow(x, 0, start, 2) + shift;
  };
  const auto compiled = jit(function, options(), symbolic());
  CHECK(compiled(counting({6}), 1, 10).to_vector() == Floats{11, 12});
  CHECK(compiled(counting({9}), 7, 0).to_vector() == Floats{7, 8});
  CHECK(traces == 1);
  CHECK(compiled(counting({9}), 0, -3).to_vector() == Floats{-3, -2});
  check_throws([&] { compiled(counting({9}), 8, 0); }, {"reaches from 8 to 9"});
}

TEST_CASE("a long chain of arithmetic on sizes stays one expression") {
  trace(
      [](const Value& x) {
        Dim size = x.size(0);
        for (int i = 0; i < 100'000; ++i) size = size * 1 + 1;
        CHECK(to_string(size) == "s0 + 100000");
      },
      symbolic(), counting({3}));
}

TEST_CASE("sizes may depend on data") {
  const auto function = [](const Value& x) {
    const Value mask = x > 2;
    const Value kept = masked_select(x, mask);
    return std::tuple(nonzero(mask), kept + masked_select(-x * 2, mask), sum(kept, {0}),
                      kept.size(0));
  };
  const auto compiled = jit(function, options());
  const auto [places, kept, total, count] = compiled(counting({2, 3}));
  CHECK(places.to_vector<std::int64_t>() == Sizes{1, 0, 1, 1, 1, 2});
  CHECK(kept.to_vector() == Floats{-3, -4, -5});
  CHECK(total.data()[0] == 12);
  CHECK(count == 3);
  CHECK(std::get<0>(compiled(filled({2, 3}, 0))).shape() == Sizes{0, 2});
  const std::string text = trace(function, {}, counting({2, 3})).text();
  CHECK(to_string(ir::parse_graph(text)) == text);
}

TEST_CASE("two sizes that depend on data are checked to be equal where they meet") {
  const auto sums = jit(
      [](const Value& x) { return masked_select(x, x > 1) + masked_select(x, x < 3); }, options());
  CHECK(sums(floats({1, 2, 3})).to_vector() == Floats{3, 5});
  check_throws([&] { sums(floats({2, 3, 4})); }, {"depend on data"});
}

TEST_CASE("an element may become a size, which is checked when the program runs") {
  const auto first =
      jit([](const Value& x, const Value& n) { return narrow(x, 0, 0, item(n)); }, options());
  CHECK(first(counting({5}), integers({2})).to_vector() == Floats{0, 1});
  check_throws([&] { first(counting({5}), integers({6})); }, {"depend on data"});
  check_throws([&] { first(counting({5}), integers({-1})); }, {"is [-1]", "negative"});
  CHECK(first(counting({5}), integers({0})).numel() == 0);
  CHECK(jit([](const Value& n) { return item(n) * 2; }, options())(integers({-4})) == -8);
}

TEST_CASE("cond chooses at each call, and its branches see outer values") {
  const auto function = [](const Value& x, const Value& y) {
    return cond(
        sum(x, {0}) > 0, [&] { return Values{x + y, y}; }, [&] { return Values{x * 2, -y}; });
  };
  const auto compiled = jit(function, options(), symbolic());
  CHECK(compiled(floats({1, 2}), floats({5, 6}))[0].to_vector() == Floats{6, 8});
  CHECK(compiled(floats({1, 2, -9}), floats({5, 6, 7}))[1].to_vector() == Floats{-5, -6, -7});
  const std::string text = trace(function, symbolic(), floats({1, 2}), floats({5, 6})).text();
  CHECK(to_string(ir::parse_graph(text)) == text);

  const auto uneven = [](const Value& x) {
    return cond(x, [&] { return Values{x}; }, [&] { return Values{sum(x, {0})}; });
  };
  check_throws([&] { trace(uneven, {}, floats({1})); }, {"one branch gives [f32[1]]"});
  const auto updating = [](const Value& x) {
    return cond(x, [&] { return Values{x += 1}; }, [&] { return Values{x}; });
  };
  check_throws([&] { trace(updating, {}, floats({1})); }, {"cannot update the outer"});
}

TEST_CASE("a loop runs for as long as the data says") {
  const auto function = [](const Value& x, const Value& limit) {
    return while_loop([&](const Values& it) { return sum(it[0], {0}) < limit; },
                      [](const Values& it) { return Values{it[0] * 2, it[1] + 1}; },
                      {x, literal(0)});
  };
  const auto compiled = jit(function, options());
  const auto results = compiled(floats({1, 2}), floats({20}));
  CHECK(results[0].to_vector() == Floats{8, 16});
  CHECK(results[1].data<std::int64_t>()[0] == 3);
  CHECK(compiled(floats({1, 2}), floats({0}))[0].to_vector() == Floats{1, 2});
}

}  // namespace tilestitch::test
