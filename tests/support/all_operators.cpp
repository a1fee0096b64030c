#include "tests/support/all_operators.h"

#include <cmath>

#include "compiler/interpreter/interpreter.h"

namespace tilestitch::test {
namespace {

std::vector<Number> edge_values(DType dtype) {
  std::vector<Number> values{lowest(dtype), highest(dtype)};
  for (const double value : {0.0, 1.0, -1.0, 2.0, 7.0, -3.0, 31.0, 64.0, 127.0})
    values.emplace_back(value);
  if (is_float(dtype))
    values.insert(values.end(), {-0.0, 0.5, -2.5, 1e-40, 3e9, -1e30, std::nan("")});
  return values;
}

}  // namespace

void check_all_operators(DType dtype, const Settings& settings) {
  INFO(to_string(dtype) << " on " << settings.target);
  const std::vector<Number> edges = edge_values(dtype);
  const auto count = std::ssize(edges);
  const Tensor values = Tensor::empty({count}, dtype);
  for (std::int64_t i = 0; i < count; ++i) write_element(values.raw_data(), dtype, i, edges[i]);

  Graph graph;
  const ir::Value b = input(graph, {count}, dtype);
  const ir::Value a = ops::reshape(b, {count, 1});
  const ir::Value nonzero = ops::where(ops::cast(b, DType::boolean), b, ops::like(b, 1.0));
  for (int code = 0; code <= static_cast<int>(Op::external); ++code) {
    const ir::OpInfo& op = info(static_cast<Op>(code));
    if (op.family != ir::Family::elementwise || op.op == Op::cast || op.op == Op::select ||
        !op.accepts(dtype))
      continue;
    if (op.op == Op::threefry && dtype != DType::i64) continue;
    if (op.op == Op::bits_of && size_of(dtype) < 4) continue;
    const bool can_fault = is_integer(dtype) && (op.op == Op::div || op.op == Op::rem);
    graph.outputs.push_back(op.arity == 1 ? ops::unary(op.op, b)
                                          : ops::elementwise(op.op, {a, can_fault ? nonzero : b}));
  }
  for (int to = 0; to <= static_cast<int>(DType::f64); ++to) {
    graph.outputs.push_back(ops::cast(b, static_cast<DType>(to)));
  }
  // Joined by dtype, they take few kernels to compile.
  std::map<DType, std::vector<ir::Value>> by_dtype;
  for (const ir::Value& output : std::exchange(graph.outputs, {})) {
    by_dtype[output.dtype()].push_back(ops::expand(output, {1, count, count}));
  }
  for (const auto& [unused, parts] : by_dtype) graph.outputs.push_back(ops::concat(parts, 0));

  Host host;
  const double one_step = dtype == DType::bf16 ? 0x1p-7 : 0x1p-10;
  check_close(run(CompiledGraph(graph, settings), {values}),
              ir::interpret(graph, {values}, {}, host), is_half(dtype) ? one_step : 1e-6);
}

}  // namespace tilestitch::test
