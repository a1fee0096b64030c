#include <algorithm>

#include "base/check.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ops/whole.h"
#include "runtime/comm/communicator.h"
#include "runtime/plan.h"
#include "runtime/strided.h"

namespace tilestitch::ir {
namespace {

bool is_true(const Tensor& scalar) { return *scalar.data<bool>(); }

std::vector<Tensor> call_host(const Node& node, const std::vector<Tensor>& operands,
                              Bindings& symbols, Host& host) {
  std::vector<Tensor> results = host.call(node.integer("callee"), operands, symbols);
  ensure(results.size() == node.results.size(), "the number of results is wrong");
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (node.results[i].opaque) continue;
    measure_sizes(node.binds(), node.results[i].shape, results[i], symbols);
    results[i] = results[i].clone();
  }
  return results;
}

Graph decomposition_of(const Node& whole) {
  Graph graph;
  graph.adopt_symbols(*whole.graph);
  for (const Value& it : whole.operands)
    ops::input(graph, it.type(), contiguous_strides(it.shape()));
  graph.outputs = {ops::decompose(whole, graph.inputs())};
  return graph;
}

}  // namespace

std::vector<Tensor> interpret_any(const Node& node, std::vector<Tensor> operands, Bindings& symbols,
                                  Host& host) {
  for (Tensor& operand : operands) operand = operand.to({});
  const auto run = [&](std::string_view body) {
    return interpret(*node.get<Body>(body), operands, symbols, host);
  };
  if (node.family() == Family::whole || is_ruled(node.op))
    return interpret(decomposition_of(node), operands, symbols, host);
  switch (node.op) {
    case Op::call: return run("body");
    case Op::cond: {
      const bool holds = is_true(operands.front());
      operands.erase(operands.begin());
      return run(holds ? "then" : "else");
    }
    case Op::while_loop:
      while (is_true(run("test").front())) std::ranges::move(run("body"), operands.begin());
      operands.resize(node.results.size());
      return operands;
    case Op::measure:
      symbols[node.binds().front().name()] = *operands[0].data<std::int64_t>();
      return {};
    case Op::check:
      if (!is_true(operands[0])) fail("{}", node.get<std::string>("message"));
      return {};
    case Op::collective: {
      if (host.communicator == nullptr) fail("a collective needs a mesh to run on");
      auto pending = host.communicator->start(node.exchange(), operands[0].clone(), "a collective");
      pending.wait();
      return {pending.result()};
    }
    case Op::wait: return operands;
    case Op::external: return call_host(node, operands, symbols, host);
    default: return {interpret_node(node, operands, symbols)};
  }
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs,
                              Bindings symbols, Host& host) {
  ensure(inputs.size() == graph.inputs().size(), "the number of inputs is wrong");
  std::vector<Tensor> values(graph.value_count());
  const auto tensors_of = [&](const std::vector<Value>& wanted) {
    std::vector<Tensor> tensors;
    tensors.reserve(wanted.size());
    for (const Value& value : wanted) tensors.push_back(values[value.id()]);
    return tensors;
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    values[input.id()] = input.type().opaque ? inputs[i] : inputs[i].clone();
  }
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::update) {
      copy_elements(values[node->operands[1].id()], inputs[graph.position_of(node->operands[0])]);
    } else if (node->op != Op::input) {
      std::ranges::move(interpret_any(*node, tensors_of(node->operands), symbols, host),
                        values.begin() + node->first_id);
    }
  }
  return tensors_of(graph.outputs);
}

}  // namespace tilestitch::ir
