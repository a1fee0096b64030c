#include "frontends/cpp/tracer/bodies.h"

#include <algorithm>
#include <array>

#include "compiler/ir/rewriter.h"
#include "compiler/ops/steps.h"
#include "frontends/cpp/tracer/calls.h"

namespace tilestitch::detail {
namespace {

struct TracedBody {
  ir::Graph graph;
  std::vector<ir::Value> lifted;
};

TracedBody trace_body(const BodyFunction& function, const std::vector<ir::Value>& operands,
                      bool repeats) {
  Trace trace(Trace::active(), repeats);
  std::vector<ir::Value> inputs;
  inputs.reserve(operands.size());
  for (const ir::Value& operand : operands) {
    inputs.push_back(trace.read(
        trace.add_input(operand.type(), {{"strides", contiguous_strides(operand.shape())}})));
  }
  trace.graph().outputs = function(inputs);
  return {std::move(trace.graph()), trace.lifted()};
}

/// Traces both bodies, and has both take the outer values that either uses, after `operands`.
std::array<ir::Body, 2> trace_bodies(const BodyFunction& first, const BodyFunction& second,
                                     std::vector<ir::Value>& operands, bool repeats) {
  std::array traced{trace_body(first, operands, repeats), trace_body(second, operands, repeats)};
  const auto given = std::ssize(operands);
  const auto position_of = [&](ir::Value outer) {
    return std::find(operands.begin() + given, operands.end(), outer) - operands.begin();
  };
  for (const TracedBody& body : traced) {
    for (const ir::Value& outer : body.lifted) {
      if (position_of(outer) == std::ssize(operands)) operands.push_back(outer);
    }
  }
  const auto widened = [&](TracedBody& body) {
    body.graph.substitute(Trace::active().symbols().ties());
    const auto graph = std::make_shared<ir::Graph>();
    graph->adopt_symbols(body.graph);
    for (const ir::Value& outer : operands) ops::input_for(*graph, outer);
    std::vector<ir::Value> arguments(graph->inputs().begin(), graph->inputs().begin() + given);
    for (const ir::Value& outer : body.lifted)
      arguments.push_back(graph->inputs()[position_of(outer)]);
    graph->outputs = inline_body(body.graph, *graph, arguments);
    return graph;
  };
  return {widened(traced[0]), widened(traced[1])};
}

}  // namespace

std::vector<ir::Value> record_cond(ir::Value condition, const BodyFunction& chosen,
                                   const BodyFunction& otherwise,
                                   const std::vector<ir::Value>& operands) {
  std::vector<ir::Value> all = operands;
  const auto [first, second] = trace_bodies(chosen, otherwise, all, false);
  all.insert(all.begin(), condition);
  const auto formula = [](const Operands& x) {
    return ops::cond(x[0], x.node.get<ir::Body>("then"), x.node.get<ir::Body>("else"),
                     {x.values.begin() + 1, x.values.end()});
  };
  return record({"", {{"then", first}, {"else", second}}, formula, true}, all);
}

std::vector<ir::Value> record_loop(const BodyFunction& test, const BodyFunction& body,
                                   const std::vector<ir::Value>& operands) {
  std::vector<ir::Value> all = operands;
  const auto [first, second] = trace_bodies(test, body, all, true);
  const auto formula = [](const Operands& x) {
    return ops::while_loop(x.node.get<ir::Body>("test"), x.node.get<ir::Body>("body"), x.values);
  };
  return record({"", {{"test", first}, {"body", second}}, formula, true}, all);
}

}  // namespace tilestitch::detail
