// Sharded graphs, run by the interpreter on ranks in threads, against the unsharded interpreter.
#include <random>

#include "base/text.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/text.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/windows.h"
#include "distributed/sharded_graph.h"
#include "runtime/comm/threads.h"
#include "tests/support/harness.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {
namespace {

using sharding::Expansion;
using sharding::Request;

Placements random_placements(std::int64_t dims, const Sizes& mesh, std::mt19937& random) {
  ResolvedPlacements it{PartitionSpec(dims), {}, static_cast<Reduction>(random() % 3)};
  for (std::int64_t axis = 0; axis < std::ssize(mesh); ++axis) {
    const auto kind = random() % 8;
    if (kind == 0) it.partial_axes.push_back(axis);
    if (kind < 3 || dims == 0) continue;
    Axes& axes = it.spec[random() % dims];
    axes.insert(random() % 2 == 0 ? axes.begin() : axes.end(), axis);
  }
  return placements_of(it, mesh).value_or(Placements(mesh.size()));
}

Request random_request(const Graph& graph, unsigned seed) {
  const std::vector<Sizes> meshes{{2}, {3}, {5}, {2, 2}, {3, 2}, {1, 2}, {2, 2, 2}};
  std::mt19937 random(seed);
  Request request{meshes[random() % meshes.size()], {}, {}, random() % 2 == 0};
  for (const ir::Value& it : graph.inputs())
    request.inputs.push_back(random_placements(it.rank(), request.mesh, random));
  for (const ir::Value& it : graph.outputs) {
    request.outputs.push_back(
        random() % 2 == 0 ? std::optional(random_placements(it.rank(), request.mesh, random))
                          : std::nullopt);
  }
  return request;
}

std::vector<Tensor> interpret_sharded(const Expansion& expansion, const std::vector<Tensor>& inputs,
                                      const Bindings& symbols) {
  const Mesh mesh(expansion.request().mesh);
  std::vector<std::vector<Tensor>> results(ranks_in(mesh.shape()));
  run_ranks_in_threads(
      mesh.shape(), std::chrono::seconds(60),
      [&](std::int64_t rank, const Communicator& communicator) {
        std::vector<Tensor> own(inputs.size());
        for (std::size_t i = 0; i < own.size(); ++i)
          own[i] = distribute_tensor(inputs[i], mesh, expansion.request().inputs[i]).local(rank);
        Host host;
        host.communicator = &communicator;
        results[rank] =
            interpret(ir::parse_graph(to_string(expansion.for_rank(mesh.coordinate(rank)).graph)),
                      own, symbols, host);
      });
  std::vector<Tensor> outputs(results[0].size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::vector<Tensor> locals(results.size());
    std::ranges::transform(results, locals.begin(), [&](const auto& it) { return it[i]; });
    outputs[i] = ShardedTensor::from_local(locals, mesh, expansion.output_placements()[i],
                                           evaluate(expansion.global().outputs[i].shape(), symbols))
                     .full();
  }
  return outputs;
}

void check_sharded(const Graph& graph, unsigned seed, bool compiles = false) {
  const Request request = random_request(graph, seed);
  Bindings symbols = graph.symbols;
  for (auto& [name, size] : symbols) size = 3 + seed % 9;
  INFO("seed " << seed << ", mesh " << bracketed(request.mesh) << ", inputs "
               << join(request.inputs) << "\n"
               << to_string(graph));
  const std::vector<Tensor> inputs = random_inputs(graph, symbols, seed);
  Host host;
  const std::vector<Tensor> expected = interpret(graph, inputs, symbols, host);
  check_close(interpret_sharded(Expansion(graph, request), inputs, symbols), expected, 1e-4);
  if (!compiles) return;
  ShardedGraph compiled(graph, Mesh(request.mesh), request, plain_settings(),
                        std::make_shared<FrozenWeights>());
  std::vector<Tensor> actual;
  for (const ShardedTensor& it : compiled.run({inputs.begin(), inputs.end()}, symbols))
    actual.push_back(it.full());
  check_close(actual, expected, 1e-4);
}

unsigned count_from(const char* variable, unsigned otherwise) {
  const char* given = std::getenv(variable);
  return given != nullptr ? std::stoul(given) : otherwise;
}

/// The collectives that take an [8, 6] tensor from some placements to others.
std::string conversion(const Sizes& mesh, const std::string& from, const std::string& to) {
  Graph graph;
  graph.outputs = {input(graph, {8, 6})};
  const Expansion expansion(graph, {mesh, {parse_placements(from)}, {parse_placements(to)}});
  return join(expansion.for_rank(Sizes(mesh.size(), 0)).messages, " ",
              [](const auto& it) { return fmt::format("{}@{}", it.kind, it.mesh_axis); });
}

}  // namespace

TEST_CASE("sharded random graphs give the answers of one device") {
  const unsigned compiled = count_from("SHARDED_COMPILED", 6);
  for (unsigned seed = 0; seed < count_from("SHARDED_GRAPHS", 400); ++seed)
    check_sharded(random_graph(seed, seed % 3 == 0), seed, seed < compiled);
}

TEST_CASE("sharded attention, convolution and their gradients give the answers of one device") {
  for (unsigned seed = 0; seed < count_from("SHARDED_GRAPHS", 400) / 5; ++seed) {
    Graph graph;
    if (seed % 2 == 0) {
      const ir::Value x = input(graph, {3, 5, 12});
      const auto heads = [&](std::int64_t count) {
        return ops::transpose(
            ops::reshape(ops::matmul(x, input(graph, {12, 2 * count})), {3, 5, count, 2}), 1, 2);
      };
      const auto mask = seed % 4 == 0 ? std::optional(input(graph, {5, 5})) : std::nullopt;
      graph.outputs = {ops::reshape(
          ops::transpose(ops::attention(heads(6), heads(3), heads(3), mask, !mask, 0.1), 1, 2),
          {15, 12})};
    } else {
      const ir::Value x = input(graph, {3, 4, 6, 5});
      graph.outputs = {ops::convolution(x, input(graph, {6, 2, 3, 2}), std::nullopt,
                                        {{2, 1}, {1, 0}, {1, 0}, {1, 1}, {3, 4}}, 2)};
    }
    const ir::Value y = graph.outputs[0];
    for (const ir::Value& it :
         ops::gradients({y}, {input(graph, y.shape())}, {graph.inputs()[0], graph.inputs()[1]}))
      graph.outputs.push_back(it);
    check_sharded(graph, seed, seed < count_from("SHARDED_COMPILED", 6) / 3);
  }
}

TEST_CASE("each conversion takes the one collective that it needs") {
  CHECK(conversion({2}, "P", "R") == "all_reduce@0");
  CHECK(conversion({2}, "P", "S(1)") == "reduce_scatter@0");
  CHECK(conversion({2}, "S(0)", "R") == "all_gather@0");
  CHECK(conversion({4}, "S(0)", "S(1)") == "all_to_all@0");
  CHECK(conversion({2}, "R", "S(0)").empty());
  CHECK(conversion({2}, "R", "P").empty());
  CHECK(conversion({2, 2}, "S(0),S(0)", "R,S(0)") == "all_gather@1 all_gather@0");
  CHECK(conversion({2, 2}, "P,P", "R,R") == "all_reduce@0 all_reduce@1");
}

TEST_CASE("collectives start early and end late, and small reductions share one") {
  Graph graph;
  const ir::Value x = input(graph, {600, 600});
  ir::Value y = x;
  for (int layer = 0; layer < 3; ++layer) {
    graph.outputs.push_back(ops::matmul(ops::transpose(y, 0, 1), y));
    graph.outputs.push_back(ops::reduce(Op::add, y, {0}, false));
    y = ops::softmax(y, 1);
  }
  const Expansion::Local local = Expansion(graph, {{2}, {{Shard{0}}}}).for_rank({1});
  REQUIRE(local.messages.size() == 4);
  CHECK(local.messages.back().causes.size() == 3);
  CHECK(local.messages.back().bytes == 3 * 600 * 4);
  std::string order;
  for (const Plan::Step& step : lowered(local.graph).plan.steps) {
    const auto* action = std::get_if<Plan::Action>(&step);
    order += action == nullptr ? 'k' : to_string(action->kind)[0];
  }
  CHECK(order.starts_with("ksksks"));
}

}  // namespace tilestitch::test
