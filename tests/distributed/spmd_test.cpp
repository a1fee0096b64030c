#include <cmath>

#include "tests/support/public.h"

namespace tilestitch::test {
namespace {

namespace ts = tilestitch;

Placements rows() { return {Shard{0}}; }
Placements columns() { return {Shard{1}}; }

}  // namespace

TEST_CASE("a product along its sharded depth is partial, or is reduced") {
  const Mesh mesh({2});
  const auto product = [](const Value& a, const Value& b) { return matmul(a, b); };
  const Tensor a = counting({8, 6});
  const Tensor b = counting({6, 4});
  const Tensor expected = jit(product, options())(a, b);
  const auto lazy =
      spmd(product, mesh, {.inputs = {columns(), rows()}, .allow_partial = true}, options());
  CHECK_FALSE(mentions(lazy.explain(a, b), "mesh axis"));
  CHECK(lazy(a, b)[0].placements() == Placements{Partial{}});
  check_close({lazy(a, b)[0].full()}, {expected}, 0);

  const auto eager = spmd(product, mesh, {.inputs = {columns(), rows()}}, options());
  CHECK(mentions(eager.explain(a, b), "all_reduce along mesh axis 0, 128 bytes"));
  check_close({eager(distribute_tensor(a, mesh, columns()), b)[0].local(1)}, {expected}, 0);
}

TEST_CASE("sizes that are used as numbers are global, at any symbolic size") {
  const auto function = [](const Value& x) {
    const Value flat = reshape(x, {x.size(0) * 3, 4});
    return std::tuple(sum(x, {0}) / x.size(0), flat, constrain(arange(x.size(0) * 5), rows()),
                      constrain(full({x.size(0), 10}, 7), rows()));
  };
  const auto sharded = spmd(function, Mesh({2}), {.inputs = {rows()}}, options(), symbolic());
  CHECK(sharded(counting({8, 3, 4}))[1].local().shape() == Sizes{12, 4});
  CHECK(sharded(counting({8, 3, 4}))[2].local(1).to_vector<std::int64_t>().front() == 20);
  CHECK(sharded(counting({4, 3, 4}))[3].local().shape() == Sizes{2, 10});
  const std::int64_t compiled = stats().kernels_compiled;
  const Tensor x = counting({5, 3, 4});
  const std::vector<ShardedTensor> results = sharded(x);
  CHECK(stats().kernels_compiled == compiled);
  const auto [mean, flat, counts, sevens] = jit(function, options())(x);
  check_close({results[0].full(), results[1].full(), results[2].full(), results[3].full()},
              {mean, flat, counts, sevens}, 0);
}

TEST_CASE("updates, random numbers, branches and NaN are those of one device") {
  const Tensor total = filled({3}, 1);
  const auto function = [&](const Value& x) {
    Value(total) += sum(x, {1});
    x *= 2;
    const Value picked =
        cond(amin(x, {0, 1}) > 0, [&] { return Values{x}; }, [&] { return Values{-x}; })[0];
    return std::tuple(x * 0 + ts::rand({3, 2}), masked_select(picked, picked < -3),
                      amax(log(x - 3), {0}));
  };
  manual_seed(5);
  const auto [noise, some, peaks] = jit(function, options())(counting({3, 2}));
  const Mesh mesh({4});
  const ShardedTensor x = distribute_tensor(counting({3, 2}), mesh, rows());
  manual_seed(5);
  const auto results = spmd(function, mesh, {}, options())(x);
  check_close({results[0].full(), results[1].full(), results[2].full()}, {noise, some, peaks},
              1e-6);
  CHECK(std::isnan(results[2].local(3).data()[0]));
  CHECK(x.full().to_vector() == Floats{0, 2, 4, 6, 8, 10});
  CHECK(total.to_vector() == Floats{3, 11, 19});
}

TEST_CASE("a rank that fails ends the others, and the mesh can be used again") {
  const auto lookup =
      spmd([](const Value& table, const Value& ids) { return sum(embedding(table, ids), {0}); },
           Mesh({2}), {.inputs = {{}, rows()}}, options());
  check_throws<IndexError>([&] { lookup(counting({4, 2}), integers({0, 1, 2, 9})); }, {"index 9"});
  CHECK(lookup(counting({4, 2}), integers({0, 1, 2, 3}))[0].full().to_vector() == Floats{12, 16});
  const auto wrong = spmd([](const Value& x) { return x; }, Mesh({2, 3}),
                          {.inputs = {{Shard{2}, Replicate{}}}}, options());
  check_throws([&] { wrong(counting({4, 5})); }, {"argument_0", "[4, 5]", "dim 2", "mesh [2, 3]"});
}

TEST_CASE("local tensors of any sizes make a global one") {
  const Mesh mesh({8});
  std::vector<Tensor> locals(8);
  for (int rank = 0; rank < 8; ++rank) locals[rank] = filled({5, rank}, static_cast<float>(rank));
  const ShardedTensor joined = ShardedTensor::from_local(locals, mesh, columns());
  CHECK(joined.shape() == Sizes{5, 28});
  CHECK(joined.local(0).to_vector().at(3) == 3);
  locals[1] = filled({6, 1}, 0);
  check_throws([&] { ShardedTensor::from_local(locals, mesh, columns()); },
               {"[5, 0]", "[6, 1]", "dim 0"});
  CHECK(Mesh({2, 3}, {"dp", "tp"}, {5, 4, 3, 2, 1, 0}).sub({"dp"}).ranks() == Sizes{5, 2});
}

TEST_CASE("a saved program is sharded by the names of its tensors") {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/mlp.tsg";
  const Tensor up = counting({5, 7});
  const Tensor down = counting({7, 2});
  const Tensor seen = filled({7}, 0);
  const auto function = [&](const Value& x) {
    const Value hidden = relu(matmul(x, parameter("mlp.up", up)) - 50);
    parameter("seen", seen) += sum(hidden, {0});
    return matmul(hidden, parameter("mlp.down", down));
  };
  save(path, trace(function, {.mode = Mode::symbolic, .allow_captures = true}, counting({4, 5})));
  const Mesh mesh({3});
  const ShardedProgram program =
      load(path, mesh, {.named = {{"*.up", columns()}, {"*.down", rows()}, {"seen", rows()}}},
           options());
  const ShardedState state = program.new_state();
  const Tensor x = counting({3, 5});
  check_close({program.run({x}, state)[0].full()}, {jit(function, options())(x)}, 0);
  check_close({state.at("seen").full()}, {seen}, 0);
  CHECK(state.at("seen").local(2).shape() == Sizes{1});
  CHECK_FALSE(mentions(program.explain(), "all_gather"));
  check_throws([&] { load(path, mesh, {.named = {{"*.upp", columns()}}}); }, {"*.upp"});
}

}  // namespace tilestitch::test
