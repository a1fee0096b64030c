#include "compiler/passes/bodies.h"

#include <algorithm>
#include <array>

#include "compiler/ir/rewriter.h"
#include "compiler/ir/view_index.h"
#include "compiler/ops/sources.h"
#include "compiler/ops/steps.h"
#include "compiler/passes/passes.h"

namespace tilestitch::ir {
namespace {

using Values = std::vector<Value>;

std::array<const char*, 2> body_names_of(const Node& step) {
  return step.op == Op::cond ? std::array{"then", "else"} : std::array{"test", "body"};
}

/// The operands that the bodies take.
Values given_to_bodies(const Node& step) {
  return {step.operands.begin() + (step.op == Op::cond ? 1 : 0), step.operands.end()};
}

/// How many of those must stay as they are. A loop cannot be without any.
std::size_t fixed_operands_of(const Node& step) {
  return step.op == Op::cond ? 0 : std::max<std::size_t>(step.results.size(), 1);
}

Value copy_of_input(Graph& graph, Value input) {
  return graph.add(Op::input, {}, input.node->attributes, input.type());
}

/// Adds the step with other bodies, which take `given`. `build` fills an empty graph with the first
/// or the second.
void replace_bodies(Rewriter& rewriter, const Node& step, Values given,
                    const std::function<Graph(Graph empty, int which)>& build) {
  Attributes attributes = step.attributes;
  for (int which = 0; const char* name : body_names_of(step)) {
    Graph empty;
    empty.adopt_symbols(*step.get<Body>(name));
    attributes[name] = std::make_shared<const Graph>(build(std::move(empty), which++));
  }
  if (step.op == Op::cond) given.insert(given.begin(), rewriter[step.operands[0]]);
  Graph& target = rewriter.target();
  target.origin = step.origin;
  rewriter.replace(step, target.add_node(step.op, given, attributes, step.results).values());
}

/// `replace` adds what stands for each cond and while_loop.
Graph with_other_bodies(const Graph& graph,
                        const std::function<void(Rewriter&, const Node&)>& replace) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (runs_bodies(*node)) {
      replace(rewriter, *node);
    } else {
      rewriter.clone(*node);
    }
  }
  return rewriter.finish();
}

/// Other constants stay outside, since nothing would save a loop from computing them each time.
bool belongs_in_body(Value value, const std::vector<BindingTime>& known) {
  const Op source = base_of(value).op();
  return known[value.id()] == BindingTime::with_weights ||
         (known[value.id()] == BindingTime::always &&
          (source == Op::literal || source == Op::constant));
}

/// The first of the operands that can make a node fault: its indices, or an integer's divisor.
std::size_t first_risky_operand(const Node& node) {
  const bool divides = (node.op == Op::div || node.op == Op::rem) && !is_float(node.type().dtype);
  if (divides || node.op == Op::gather) return 1;
  return node.op == Op::scatter ? 2 : node.operands.size();
}

/// A body may never run, so what can fault must not be prepared. A copy ensures that.
Graph keep_faults_in(const Graph& body) {
  const std::vector<BindingTime> known = find_binding_times(body);
  return rewrite(body, [&](const Node& node, Values operands) -> std::optional<Value> {
    if (known[node.first_id] != BindingTime::with_weights) return std::nullopt;
    for (std::size_t i = first_risky_operand(node); i < operands.size(); ++i) {
      if (known[node.operands[i].id()] != BindingTime::with_weights) continue;
      operands[i] = ops::copy(operands[i], contiguous_strides(operands[i].shape()));
      return operands[i].graph().add(node.op, operands, node.attributes, node.type());
    }
    return std::nullopt;
  });
}

void move_weights_into(const Node& step, const std::vector<BindingTime>& known,
                       Rewriter& rewriter) {
  const Graph& graph = *step.graph;
  const Values given = given_to_bodies(step);
  const auto moves = [&](std::size_t i) {
    return i >= fixed_operands_of(step) && belongs_in_body(given[i], known);
  };
  Values kept;
  Values moved;
  for (std::size_t i = 0; i < given.size(); ++i) (moves(i) ? moved : kept).push_back(given[i]);
  const std::vector<bool> is_needed = find_used(graph, moved);
  std::ranges::copy_if(graph.inputs(), std::back_inserter(kept),
                       [&](Value it) { return is_needed[it.id()]; });

  replace_bodies(rewriter, step, rewriter[kept], [&](Graph made, int which) {
    const Graph& body = *step.get<Body>(body_names_of(step)[which]);
    Values arguments(given.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (moves(i)) continue;
      // The first value's strides may overlap, but later ones need room for every element.
      const bool is_carried = step.op == Op::while_loop && i < step.results.size();
      arguments[i] = ops::input(made, given[i].type(),
                                is_carried ? contiguous_strides(given[i].shape())
                                           : body.inputs()[i].node->get<Shape>("strides"));
    }
    Rewriter images(graph);
    for (const auto& node : graph.nodes()) {
      if (node->is_step() || !is_needed[node->first_id]) continue;
      made.origin = node->origin;
      images.replace(node->value(),
                     made.add(node->op, images[node->operands], node->attributes, node->type()));
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (moves(i)) arguments[i] = images[given[i]];
    }
    made.origin = nullptr;
    made.outputs = inline_body(body, made, arguments);
    return move_weights_into_bodies(keep_faults_in(remove_dead_code(made)));
  });
}

/// By position.
std::vector<bool> find_read_inputs(const Graph& graph) {
  Values wanted = graph.outputs;
  for (const auto& node : graph.nodes())
    wanted.insert(wanted.end(), node->operands.begin(), node->operands.end());
  std::vector<bool> is_read(graph.inputs().size());
  for (const Value& it : wanted) {
    if (it.op() == Op::input) is_read[graph.position_of(it)] = true;
  }
  return is_read;
}

void prepare_before(const Node& step, const BodySplitter& split, Rewriter& rewriter) {
  Values all = rewriter[given_to_bodies(step)];
  const std::size_t shared = all.size();
  std::array<Graph, 2> mains;
  std::array<std::vector<std::size_t>, 2> places;  // Of each one's inputs, among all.
  for (int which = 0; const char* name : body_names_of(step)) {
    auto [preparations, main] = split(step, *step.get<Body>(name));
    for (std::size_t i = 0; i < shared; ++i) places[which].push_back(i);
    rewriter.target().origin = step.origin;
    for (const auto& [positions, preparation] : preparations) {
      Values weights;
      for (const int it : positions) weights.push_back(all[it]);
      for (const Value& it : inline_body(preparation, rewriter.target(), weights)) {
        places[which].push_back(all.size());
        all.push_back(it);
      }
    }
    mains[which++] = std::move(main);
  }

  std::map<std::size_t, Value> read;  // An input that stands for it, by place.
  for (const int which : {0, 1}) {
    const std::vector<bool> is_read = find_read_inputs(mains[which]);
    for (std::size_t i = 0; i < is_read.size(); ++i) {
      if (is_read[i] || i < fixed_operands_of(step))
        read[places[which][i]] = mains[which].inputs()[i];
    }
  }
  Values given;
  for (const auto& [place, input] : read) given.push_back(all[place]);
  replace_bodies(rewriter, step, given, [&](Graph made, int which) {
    Values inputs(all.size());
    for (const auto& [place, input] : read) inputs[place] = copy_of_input(made, input);
    Values arguments;
    for (const std::size_t place : places[which]) arguments.push_back(inputs[place]);
    made.outputs = inline_body(mains[which], made, arguments);
    return made;
  });
}

}  // namespace

Graph move_weights_into_bodies(const Graph& graph) {
  const std::vector<BindingTime> known = find_binding_times(graph);
  return with_other_bodies(graph, [&](Rewriter& rewriter, const Node& step) {
    move_weights_into(step, known, rewriter);
  });
}

Graph with_fixed_factors(const Node& loop, const Graph& body) {
  std::vector<bool> is_factor(body.value_count());
  for (const auto& node : body.nodes()) {
    if (node->op != Op::matmul) continue;
    Value base = base_of(node->operands[1]);
    while (widens(base)) base = base_of(base.node->operands[0]);
    is_factor[base.id()] =
        base.op() == Op::input && body.position_of(base) >= std::ssize(loop.results);
  }
  Rewriter rewriter(body);
  for (const auto& node : body.nodes()) {
    if (node->op != Op::input || !is_factor[node->first_id] || node->has("weight")) {
      rewriter.clone(*node);
    } else {
      rewriter.replace(node->value(), ops::input(rewriter.target(), node->type(),
                                                 node->get<Shape>("strides"), true));
    }
  }
  return keep_faults_in(rewriter.finish());
}

Graph prepare_outside_bodies(const Graph& graph, const BodySplitter& split) {
  const auto prepare = [&](Rewriter& rewriter, const Node& step) {
    prepare_before(step, split, rewriter);
  };
  return remove_dead_code(merge_common_subexpressions(with_other_bodies(graph, prepare)));
}

Graph iteration_of(const Node& loop) {
  const Graph& body = *loop.get<Body>("body");
  const Graph& test = *loop.get<Body>("test");
  Graph made;
  made.adopt_symbols(body);
  Values values;
  for (const Value& it : body.inputs()) values.push_back(copy_of_input(made, it));
  // The host may keep an operand, which a later iteration would then overwrite.
  if (contains(body, [](const Node& it) { return it.op == Op::external; })) {
    for (std::size_t i = 0; i < loop.results.size(); ++i)
      values[i] = ops::copy(values[i], contiguous_strides(values[i].shape()));
  }
  std::ranges::copy(inline_body(body, made, values), values.begin());
  if (std::ranges::none_of(test.nodes(), &Node::is_step))
    made.outputs = inline_body(test, made, values);
  for (std::size_t i = 0; i < loop.results.size(); ++i) {
    if (values[i] != made.inputs()[i]) ops::update(made.inputs()[i], values[i]);
  }
  return remove_dead_code(made);
}

}  // namespace tilestitch::ir
