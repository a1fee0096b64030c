// The kernels that are timed. A file of timings names each by its position here.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "autotune/search.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "driver/pipeline.h"

namespace tilestitch::gpu_rates {

using autotune::Config;
using autotune::Problem;

/// The first line of a file of timings.
struct Machine {
  Target target;
  double hertz = 0;
  std::int64_t shrink = 1;
};

/// Kernels that are bound by memory, by arithmetic, and by latency.
inline ir::Graph typical_graph(std::int64_t shrink) {
  ir::Graph graph;
  const auto side = [&](std::int64_t size) {
    return std::max(size / shrink, std::min<std::int64_t>(size, 32));
  };
  const auto input = [&](const Shape& shape, DType dtype = DType::bf16) {
    return ops::input(graph, {dtype, shape}, contiguous_strides(shape), false);
  };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, DType dtype = DType::bf16) {
    return input({side(rows), side(columns)}, dtype);
  };
  const auto attention = [&](std::int64_t heads, std::int64_t queries, std::int64_t keys,
                             int width) {
    const auto tokens = [&](std::int64_t count) {
      return input({std::max<std::int64_t>(heads / shrink, 1), side(count), width});
    };
    const std::array operands{tokens(queries), tokens(keys), tokens(keys)};
    return ops::attention(operands[0], operands[1], operands[2], {}, queries == keys, {});
  };
  const auto product = [&](std::int64_t rows, std::int64_t columns, std::int64_t depth,
                           DType dtype = DType::bf16) {
    const ir::Value left = matrix(rows, depth, dtype);
    return ops::matmul(left, ops::transpose(matrix(columns, depth, dtype), 0, 1));
  };
  const ir::Value square = matrix(4096, 4096, DType::f32);
  graph.outputs = {ops::gelu(matrix(8192, 4096), false),
                   product(4096, 4096, 2048),
                   ops::softmax(matrix(8192, 4096), 1),
                   attention(32, 2048, 2048, 128),
                   ops::gelu(matrix(256, 768), false),
                   ops::softmax(matrix(512, 200, DType::f32), 1),
                   square + ops::transpose(matrix(4096, 4096, DType::f32), 0, 1),
                   ops::reduce(ir::Op::add, matrix(8192, 4096, DType::f32), {0}, false),
                   ops::gelu(product(4096, 3072, 768), false),
                   product(512, 768, 768),
                   product(32, 8192, 2048),
                   product(2048, 2048, 1024, DType::f32),
                   attention(96, 512, 512, 64),
                   attention(64, 4, 4096, 128)};
  return graph;
}

/// A problem refers to its kernel, so they stay together.
struct Workload {
  explicit Workload(const Machine& machine) {
    Dump none("");
    planned = run_pipeline(typical_graph(machine.shrink), {}, machine.target, none, nullptr);
    for (const Planned::Kernels& part : planned.kernels) {
      for (const fusion::PlannedKernel& it : part.all)
        problems.push_back({it, machine.target, 1, true});
    }
  }

  Planned planned;
  std::vector<Problem> problems;
};

}  // namespace tilestitch::gpu_rates
