// The time to write one rank's graph, as the mesh grows.
#include <benchmark/benchmark.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/spmd/expand.h"

namespace tilestitch {
namespace {

/// Forward and backward of 32 MLPs, fully sharded along one mesh axis and split along the other.
void expand(benchmark::State& state) {
  ir::Graph graph;
  sharding::Request request{{state.range(0), state.range(0)}, {}};
  const auto input = [&](const Shape& shape, const Placements& placements) {
    request.inputs.push_back(placements);
    return ops::input(graph, {DType::f32, shape}, contiguous_strides(shape));
  };
  ir::Value x = input({1 << 22, 4096}, {Shard{0}, Replicate{}});
  for (int layer = 0; layer < 32; ++layer) {
    const ir::Value hidden = ops::silu(ops::matmul(ops::rms_norm(x, std::nullopt, 1e-6),
                                                   input({4096, 16384}, {Shard{0}, Shard{1}})));
    x = x + ops::matmul(hidden, input({16384, 4096}, {Shard{1}, Shard{0}}));
  }
  graph.outputs = ops::gradients({x}, {x}, std::vector(graph.inputs()));
  while (state.KeepRunning()) {
    const auto local = sharding::Expansion(graph, request).for_rank({1, 1});
    state.counters["collectives"] = static_cast<double>(local.messages.size());
  }
  state.counters["ranks"] = static_cast<double>(ranks_in(request.mesh));
}

BENCHMARK(expand)->ArgName("side")->Arg(2)->Arg(64)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tilestitch
