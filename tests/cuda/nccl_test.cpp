#include "distributed/ranks.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

Placements rows() { return {Shard{0}}; }
Placements columns() { return {Shard{1}}; }

/// The first rank starts a sum, which the second never joins.
void leave_a_sum_alone(const Mesh& mesh, int timeout) {
  detail::Ranks::of(mesh).compute(timeout, [&](std::size_t local, const Communicator& ranks) {
    if (local == 0) ranks.start({}, on_gpu(counting({4})), "the lonely sum").wait();
  });
}

Floats sum_over(const Mesh& mesh) {
  const auto total = [](const Value& x) { return sum(x, {0}); };
  return spmd(total, mesh, {.inputs = {rows()}}, options())(counting({3, 2}))[0].full().to_vector();
}

}  // namespace

TEST_CASE("a tensor-parallel block on two GPUs gives one GPU's results") {
  if (!has_gpus(2)) return;
  const WithTraits traits({.ranks_share_driver = true});
  const auto block = [](const Value& x, const Value& projection, const Value& out, const Value& up,
                        const Value& down) {
    const Value heads = transpose(reshape(matmul(x, projection), {-1, 2, 16}), 0, 1);
    const Value mixed = attention(heads, heads, heads, {.causal = true});
    const Value y = x + matmul(reshape(transpose(mixed, 0, 1), {-1, 32}), out);
    return y + matmul(gelu(matmul(y, up)), down);
  };
  const Mesh mesh = Mesh({2}).on_cuda();
  // The hidden layer does not divide evenly.
  const std::vector<Tensor> all{noise({9, 32}), noise({32, 32}, 0.125), noise({32, 32}, 0.125),
                                noise({32, 45}, 0.125), noise({45, 32}, 0.125)};
  const auto sharded =
      spmd(block, mesh, {.inputs = {{}, columns(), rows(), columns(), rows()}}, options());
  const ShardedTensor up = distribute_tensor(all[3], mesh, columns());
  CHECK(mentions(sharded.explain(all[0], all[1], all[2], up, all[4]), "all_reduce"));
  const Tensor expected = jit(block, gpu_options())(all[0], all[1], all[2], all[3], all[4]);
  for (int call = 0; call < 3; ++call) {
    const ShardedTensor result = sharded(all[0], all[1], all[2], up, all[4])[0];
    CHECK(result.local(1).device() == Device::cuda(1));
    check_close({result.local(0), result.local(1)}, {expected, expected}, kTolerance);
  }
}

TEST_CASE("every collective is right for uneven shards, and for what NCCL cannot reduce") {
  if (!has_gpus(2)) return;
  const WithTraits traits({.ranks_share_driver = true});
  const auto function = [](const Value& x, const Value& y) {
    return Values{constrain(y, {Replicate{}}),
                  constrain(x * 2, columns()),
                  constrain(constrain(sum(x, {0}), {Partial{}}), rows()),
                  amax(log(x - 3), {0}),
                  amax(cast(x, DType::i16), {0}),
                  amin(cast(x, DType::i64), {0})};
  };
  const Tensor x = counting({5, 7});
  const auto sharded = spmd(function, Mesh({2}).on_cuda(), {.inputs = {rows(), rows()}}, options());
  for (const char* kind : {"all_gather", "all_to_all", "reduce_scatter", "all_reduce"}) {
    INFO(kind << " in " << sharded.explain(x, x));
    CHECK(mentions(sharded.explain(x, x), kind));
  }
  std::vector<Tensor> results;
  for (const ShardedTensor& it : sharded(x, x)) results.push_back(it.full());
  check_close(results, jit(function, gpu_options())(x, x), 0);
}

TEST_CASE("a rank that stays away ends in a timeout, and the mesh then works again") {
  if (!has_gpus(2)) return;
  const Mesh mesh = Mesh({2}).on_cuda();
  CHECK(sum_over(mesh) == Floats{6, 9});
  check_throws<CollectiveError>([&] { leave_a_sum_alone(mesh, 1); },
                                {"the lonely sum", "timed out"});
  CHECK(sum_over(mesh) == Floats{6, 9});
}

TEST_CASE("a rank's own error stops the others at once, and is the one that is thrown") {
  if (!has_gpus(2)) return;
  const Mesh mesh = Mesh({2}).on_cuda();
  const auto look_up = [](const Value& table, const Value& ids) {
    return sum(embedding(table, ids), {0});
  };
  const auto sharded = spmd(look_up, mesh, {.inputs = {{}, rows()}}, options());
  check_throws<IndexError>([&] { sharded(counting({3, 2}), integers({0, 9})); }, {"index 9"});
  CHECK(sharded(counting({3, 2}), integers({0, 2}))[0].full().to_vector() == Floats{4, 6});
}

TEST_CASE("a mesh names the GPUs that it lacks") {
  if (!has_gpus()) return;
  check_throws([] { Mesh({cuda_device_count() + 1}).on_cuda(); }, {"there is no cuda:"});
  check_throws([] { Mesh({2}).on_cuda({0, 0}); }, {"different GPUs"});
  const auto same = [](const Value& x) { return x + 1; };
  check_throws([&] { spmd(same, Mesh({2}), {}, gpu_options())(counting({2})); },
               {"the mesh has no GPUs"});
}

}  // namespace tilestitch::test
