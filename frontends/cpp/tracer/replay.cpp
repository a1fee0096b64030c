#include "frontends/cpp/tracer/replay.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/steps.h"
#include "frontends/cpp/tracer/bodies.h"
#include "frontends/cpp/tracer/calls.h"

namespace tilestitch::detail {
namespace {

using ir::Op;

class Replay {
 public:
  Replay(const Recording& recording, const Traceable& arguments)
      : recording_(recording), trace_(Trace::active()), inputs_(arguments.tensors) {
    const auto types = types_of(trace_.read(arguments.tensors));
    const Shape integers =
        trace_.symbols().to_syms({arguments.integers.begin(), arguments.integers.end()});
    const auto pairs = recording.match(arguments.structure, types, integers);
    if (!pairs) {
      const auto all = types_of(recording.graph.inputs());
      fail("the graph was traced for {}, but gets {}, or other plain arguments or nesting",
           bracketed(std::vector(all.begin(), all.begin() + recording.tensor_arguments())),
           bracketed(types));
    }
    symbols_ = solve(*pairs);
    const auto require = [&](const Guard& guard) { trace_.symbols().require(guard); };
    for (const auto& [name, size] : symbols_) require(Guard::at_most(0, size));
    for (const auto& [traced, given] : *pairs)
      require(Guard::equal(traced.substitute(symbols_), given));
    for (const auto& [difference, relation] : recording.graph.guards) {
      require({difference.substitute(symbols_), relation});
    }
  }

  Traceable run(const Selector& selects) {
    for (const auto& [name, tensor] : recording_.captures) {
      const bool is_numbered = name.starts_with("constant_");
      inputs_.push_back(tensor ? trace_.capture(*tensor, is_numbered ? "" : name)
                               : trace_.wrap(trace_.random_key()));
    }
    const auto outputs = run(recording_.graph, trace_.read(inputs_), selects);
    const Dims integers =
        trace_.symbols().to_dims(substitute(recording_.integer_results, symbols_));
    return {trace_.wrap(outputs), integers, ""};
  }

 private:
  std::vector<ir::Value> run(const ir::Graph& graph, const std::vector<ir::Value>& inputs,
                             const Selector& selects) {
    ir::Rewriter images(graph);
    auto input = inputs.begin();
    for (const auto& node : graph.nodes()) {
      if (node->op == Op::input) {
        images.replace(node->value(), *input++);
      } else if (node->op == Op::update) {
        trace_.write(inputs_[graph.position_of(node->operands[0])], images[node->operands[1]]);
      } else {
        images.replace(*node, run(*node, images[node->operands], selects));
      }
    }
    return images[graph.outputs];
  }

  std::vector<ir::Value> run(const ir::Node& node, const std::vector<ir::Value>& operands,
                             const Selector& selects) {
    const Attribution attribution(origin_for(node.origin));
    const bool is_selected = !selects || selects(describe(node));
    const auto body = [&](std::string_view name) -> BodyFunction {
      return [&, name](const std::vector<ir::Value>& inputs) {
        return run(*node.get<ir::Body>(name), inputs, is_selected ? nullptr : selects);
      };
    };
    switch (node.op) {
      case Op::cond:
        return record_cond(operands[0], body("then"), body("else"),
                           {operands.begin() + 1, operands.end()});
      case Op::while_loop: return record_loop(body("test"), body("body"), operands);
      case Op::measure: {
        const std::string name = node.binds().front().name();
        symbols_[name] = ops::measure(operands[0], trace_.symbols().name_to_measure(),
                                      node.graph->symbols.at(name));
        return {};
      }
      default: break;
    }
    ir::Node copy = node;
    if (node.op == Op::external) {
      std::vector<Extern>& externs = trace_.context().externs;
      copy.attributes["callee"] = Sym(std::ssize(externs));
      externs.push_back(recording_.externs[node.integer("callee")]);
    }
    if (is_selected) return record_again(copy, operands, symbols_);
    const auto untouched = TraceScope::decomposing({});
    return record_again(copy, operands, symbols_);
  }

  ir::OriginRef origin_for(const ir::OriginRef& old) {
    if (!old) return nullptr;
    ir::OriginRef& origin = origins_[old->name];
    if (!origin) origin = Attribution::next(old->op, old->scope, old->location);
    return origin;
  }

  const Recording& recording_;
  Trace& trace_;
  std::vector<Value> inputs_;
  Sym::Replacements symbols_;
  std::map<std::string, ir::OriginRef> origins_;
};

}  // namespace

Traceable replay(const Recording& recording, const Traceable& arguments, const Selector& selects) {
  return Replay(recording, arguments).run(selects);
}

}  // namespace tilestitch::detail
