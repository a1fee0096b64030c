#include <sys/mman.h>

#include "base/text.h"
#include "compiler/ir/text.h"
#include "tests/support/public.h"

namespace tilestitch::test {

TEST_CASE("updates form a chain, unless they are switched off") {
  for (const bool applies : {true, false}) {
    const auto function = [&](const Value& x) {
      const auto scope = applies ? TraceScope::named("") : TraceScope::without_updates();
      x += 1;
      x *= 3;
      return x;
    };
    const Tensor x = floats({1, 2});
    const Floats expected = applies ? Floats{6, 9} : Floats{1, 2};
    CHECK(jit(function, options())(x).to_vector() == expected);
    CHECK(x.to_vector() == expected);
  }
}

TEST_CASE("an update shows through every view, but not in a clone") {
  const auto function = [](const Value& x) {
    const Value flat = reshape(x, {-1});
    const Value old = clone(flat);
    assign(narrow(transpose(x, 0, 1), 0, 1, 1), -1);
    split(flat, 0, {2, 4})[0] *= 10;
    return Values{flat, old};
  };
  const Tensor x = counting({2, 3});
  const auto results = jit(function, options())(x);
  CHECK(x.to_vector() == Floats{0, -10, 2, 3, -1, 5});
  CHECK(results[0].to_vector() == x.to_vector());
  CHECK(results[1].to_vector() == Floats{0, 1, 2, 3, 4, 5});
}

TEST_CASE("an update reads old values, even where it overwrites them") {
  const Tensor x = counting({40});
  const Tensor y = filled({40}, 7);
  jit([](const Value& a) { assign(narrow(a, 0, 1, 39), narrow(a, 0, 0, 39)); }, options())(x);
  CHECK(x.data()[39] == 38);
  const auto swap = [](const Value& a, const Value& b) {
    const Value old = clone(a);
    assign(a, b);
    assign(b, old);
  };
  jit(swap, options())(x, y);
  CHECK(x.data()[39] == 7);
  CHECK(y.data()[39] == 38);
  check_throws([&] { jit(swap, options())(x, x); }, {"overlaps"});
  const Tensor square = counting({2, 2});
  jit([](const Value& a) { assign(a, matmul(a, a) + transpose(a, 0, 1)); }, options())(square);
  CHECK(square.to_vector() == Floats{2, 5, 7, 14});
}

TEST_CASE("an output that is an updated input, or a branch's name for it, has the old value") {
  const Graph graph = ir::parse_graph(R"(tilestitch graph 1
%x = input() strides=[1] : f32[2]
%t = literal() value=1 : bool[]
%same = cond(%t, %x) else=(
  %a = input() strides=[1] : f32[2]
  return(%a)
) then=(
  %a = input() strides=[1] : f32[2]
  return(%a)
) : f32[2]
%new = neg(%x) : f32[2]
update(%x, %new)
return(%x, %same)
)");
  const Tensor x = floats({1, 2});
  const std::vector<Tensor> results = run(CompiledGraph(graph, plain_settings()), {x});
  CHECK(x.to_vector() == Floats{-1, -2});
  CHECK(results[0].to_vector() == Floats{1, 2});
  CHECK(results[1].to_vector() == Floats{1, 2});
}

TEST_CASE("a scatter of no updates checks no index, whether its size is constant or not") {
  for (const char* rows : {"0", "n"}) {
    const Graph graph = ir::parse_graph(fmt::format(R"(tilestitch graph 1
symbol n = 3
%x = input() strides=[1, 1] : f32[{0}, 1]
%at = input() strides=[1, 1] : i64[{0}, 1]
%y = scatter(%x, %x, %at, %at) : f32[{0}, 1]
return(%y)
)",
                                                    rows));
    const Bindings none{{"n", 0}};
    const CompiledGraph program(graph, plain_settings());
    CHECK(run(program, random_inputs(graph, none), none)[0].shape() == Sizes{0, 1});
  }
}

TEST_CASE("an update of a few rows touches no others") {
  constexpr std::int64_t kRow = 1 << 14;
  constexpr std::size_t kRowBytes = kRow * sizeof(float);
  auto* memory = static_cast<char*>(
      mmap(nullptr, 8 * kRowBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(memory + 5 * kRowBytes, kRowBytes, PROT_READ | PROT_WRITE) == 0);
  const Tensor cache = Tensor::borrow(memory, DType::f32, {8, kRow});
  const auto by_index = jit([](const Value& c, const Value& at,
                               const Value& row) { assign(c, index_copy(c, 0, at, row)); },
                            options());
  by_index(cache, integers({5}), filled({1, kRow}, 2));
  CHECK(cache.data()[5 * kRow] == 2);
  check_throws<IndexError>([&] { by_index(cache, integers({8}), filled({1, kRow}, 2)); },
                           {"index 8"});
  jit([](const Value& c, const Dim& at) { narrow(c, 0, at, 1) += 1; }, options(), symbolic())(cache,
                                                                                              5);
  CHECK(cache.data()[6 * kRow - 1] == 3);
  munmap(memory, 8 * kRowBytes);
}

TEST_CASE("a captured tensor may be updated, frozen or not") {
  for (const bool freeze : {false, true}) {
    const Tensor state = filled({2, 2}, 1);
    Options chosen = options();
    chosen.freeze = freeze;
    const auto step = jit(
        [&](const Value& x) {
          const Value y = matmul(x, state);
          Value(state) += 1;
          return y;
        },
        chosen);
    step(floats({1, 1}));
    CHECK(step(floats({1, 1})).to_vector() == Floats{4, 4});
  }
}

}  // namespace tilestitch::test
