#include <random>

#include "tests/support/harness.h"

namespace tilestitch::test {

TEST_CASE("equal polynomials are equal expressions") {
  const Sym a = Sym::symbol("a");
  const Sym b = Sym::symbol("b");
  CHECK((a + b) * (a - b) == a * a - b * b);
  CHECK((a + 1 - a).is_constant());
  CHECK(to_string(3 - 2 * a * b + b) == "-2*a*b + b + 3");
  check_throws([] { Sym(std::int64_t{1} << 62) * 4; }, {"overflows"});
  check_throws([] { Sym::symbol("n; exit(1)"); }, {"cannot name a size"});
}

TEST_CASE("reshaping there and back leaves no division") {
  const Sym n = Sym::symbol("n");
  for (const Shape& shape : {Shape{8, 64, 12, 32}, Shape{n, 3, n, 5}, Shape{2, n + 1, 4}}) {
    INFO(to_string(shape));
    const Shape index = index_variables("i", shape);
    CHECK(unflatten_index(flatten_index(index, shape), shape) == index);
    const Sym position = Sym::index("p", element_count(shape));
    CHECK(flatten_index(unflatten_index(position, shape), shape) == position);
  }
}

TEST_CASE("simplified expressions keep their values, and proofs hold") {
  std::mt19937 random(7);
  const auto below = [&](int bound) { return static_cast<std::int64_t>(random() % bound); };
  const Sym n = Sym::symbol("n");
  const Shape variables{Sym::index("i", 6), Sym::index("j", n), Sym::index("k", 4), n};
  for (int trial = 0; trial < 20000; ++trial) {
    Bindings at{{"n", 1 + below(5)}};
    for (int v = 0; v < 3; ++v) {
      at[variables[v].name()] = below(static_cast<int>(variables[v].extent().evaluate(at)));
    }
    Sym sym = variables[below(4)];
    std::int64_t value = sym.evaluate(at);
    for (int step = 0; step < 5; ++step) {
      const Sym positive = std::array<Sym, 6>{2, 3, 4, 12, n, 2 * n + 2}.at(below(6));
      const Sym other = variables[below(4)] * (below(5) - 1) + (below(7) - 3);
      const std::int64_t p = positive.evaluate(at);
      const std::int64_t o = other.evaluate(at);
      const std::int64_t rest = (value % p + p) % p;
      const std::array<std::pair<Sym, std::int64_t>, 6> choices{{
          {sym * positive + other, value * p + o},
          {sym + other, value + o},
          {floor_div(sym, positive), (value - rest) / p},
          {mod(sym, positive), rest},
          {min(sym, other), std::min(value, o)},
          {max(sym, other), std::max(value, o)},
      }};
      std::tie(sym, value) = choices.at(below(6));
      if (recombine(sym).evaluate(at) != value || (provably_at_most(sym, other) && value > o)) {
        FAIL("trial " << trial << ": " << to_string(sym) << " should be " << value);
      }
    }
  }
  CHECK(provably_within(variables[1] * 4 + variables[2], 4 * n));
  CHECK_FALSE(provably_within(variables[1] * 4 + variables[0], 4 * n));
}

}  // namespace tilestitch::test
