#include "frontends/cpp/tracer/calls.h"

#include <algorithm>

#include "base/check.h"
#include "compiler/ir/conditions.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ops/sources.h"
#include "compiler/ops/whole.h"
#include "frontends/cpp/tracer/ties.h"

namespace tilestitch::detail {
namespace {

using ir::Op;
using Expansion = std::shared_ptr<ir::Graph>;

/// The name under which the table of decompositions is asked about a node. It is empty for a
/// primitive that does not mean what the public operator of the same name does.
std::string key_of(const ir::Node& node) {
  if (node.op == Op::call || node.op == Op::external) return node.get<std::string>("name");
  const bool is_plain = node.op == Op::matmul || (node.family() == ir::Family::elementwise &&
                                                  node.op != Op::cast && node.op != Op::select);
  return is_plain && is_float(node.operands[0].dtype()) ? to_string(node.op) : "";
}

const Decomposition* rule_for(const TraceContext& context, const std::string& name) {
  const Decompositions& table = context.options.decompositions;
  const auto found = table.find(name);
  return found == table.end() || context.rules_running.contains(name) ? nullptr : &found->second;
}

/// While it lives, the rule of that name is skipped, so a rule may call its own operator.
class RuleScope {
 public:
  RuleScope(TraceContext& context, const std::string& name)
      : rules_(context.rules_running), name_(name), is_new_(rules_.insert(name).second) {}
  ~RuleScope() {
    if (is_new_) rules_.erase(name_);
  }
  RuleScope(const RuleScope&) = delete;
  RuleScope& operator=(const RuleScope&) = delete;

 private:
  std::set<std::string, std::less<>>& rules_;
  const std::string& name_;
  bool is_new_;
};

Call call_of(Trace& trace, const Operation& operation, const std::vector<ir::Value>& operands) {
  Call call{operation.name, trace.wrap(operands), {}, {}};
  for (const auto& [name, attribute] : operation.attributes) {
    if (const auto* number = std::get_if<double>(&attribute)) call.numbers[name] = *number;
    if (const auto* size = std::get_if<Sym>(&attribute)) {
      call.integers[name] = trace.symbols().to_dims({*size});
    }
    if (const auto* sizes = std::get_if<Shape>(&attribute)) {
      call.integers[name] = trace.symbols().to_dims(*sizes);
    }
  }
  return call;
}

/// What the table makes of an operation that would give `types`.
std::optional<std::vector<ir::Value>> decompose(Trace& trace, const Operation& operation,
                                                const std::vector<ir::Value>& operands,
                                                const std::vector<ir::Type>& types) {
  TraceContext& context = trace.context();
  const Decomposition* found = rule_for(context, operation.name);
  if (found == nullptr) return std::nullopt;
  const Decomposition rule = *found;  // It may replace the table.
  const Call call = call_of(trace, operation, operands);
  const ir::OriginRef& origin = trace.graph().origin;
  const auto& may_decompose = context.options.may_decompose;
  if (may_decompose && !may_decompose(origin ? *origin : Origin{}, call)) return std::nullopt;
  const RuleScope running(context, operation.name);
  const auto replacement = rule(call);
  if (!replacement) return std::nullopt;

  std::vector<ir::Value> results = trace.read(*replacement);
  const auto agree = [&](ir::Value result, const ir::Type& type) {
    const auto same = [&](const Sym& a, const Sym& b) {
      return trace.symbols().decide(Guard::equal(a, b));
    };
    return result.dtype() == type.dtype && std::ranges::equal(result.shape(), type.shape, same);
  };
  if (!std::ranges::equal(results, types, agree)) {
    fail("the decomposition of {} gives {}, not {}", operation.name, bracketed(types_of(results)),
         bracketed(types));
  }
  return results;
}

/// The operation by itself, in a graph that takes its operands.
Expansion expand(const ir::Graph& scope, const Operation& operation,
                 const std::vector<ir::Value>& operands, const Sym::Replacements& ties) {
  const auto body = std::make_shared<ir::Graph>();
  body->adopt_symbols(scope);
  std::vector<ir::Value> values;
  for (const ir::Value& operand : operands) {
    const Shape shape = substitute(operand.shape(), ties);
    values.push_back(ops::input(*body, {operand.dtype(), shape}, contiguous_strides(shape)));
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].op() != Op::literal || !ops::as_literal(operands[i])) continue;
    values[i] = body->add(Op::literal, {}, operands[i].node->attributes, operands[i].type());
  }
  ir::Node holder;
  holder.attributes =
      ties.empty() ? operation.attributes : ir::substituted(operation.attributes, ties, scope);
  body->outputs = operation.formula({*body, values, holder});
  // Users see the primitives, and their decompositions may replace them.
  if (ops::has_whole_operators(*body)) *body = ops::decompose(*body);
  return body;
}

Shape sizes_in(const Operation& operation, const std::vector<ir::Value>& operands) {
  Shape sizes;
  const auto collect = [&](const Sym& size) { sizes.push_back(size); };
  for (const ir::Value& operand : operands) std::ranges::for_each(operand.shape(), collect);
  ir::Node holder;
  holder.attributes = operation.attributes;
  holder.for_each_size(collect);
  for (const auto& [name, attribute] : operation.attributes) {
    const auto* body = std::get_if<ir::Body>(&attribute);
    if (body == nullptr) continue;
    for (const auto& node : (*body)->nodes()) node->for_each_size(collect);
  }
  std::erase_if(sizes, [](const Sym& size) { return size.is_constant(); });
  return sizes;
}

/// Like expand(), but it first ties whatever symbols the operation needs to be equal.
Expansion expand_fitting(Trace& trace, Operation& operation,
                         const std::vector<ir::Value>& operands) {
  const ir::Graph& graph = trace.graph();
  const auto follow_ties = [&] {
    if (trace.symbols().ties().empty()) return;
    operation.attributes = ir::substituted(operation.attributes, trace.symbols().ties(), graph);
  };
  const auto attempt = [&](const Sym::Replacements& ties) -> Expansion {
    try {
      return expand(graph, operation, operands, ties);
    } catch (const UserError&) {
      return nullptr;
    }
  };
  follow_ties();
  if (const Expansion body = attempt({})) return body;
  const Shape sizes = sizes_in(operation, operands);
  try {
    expand(graph, operation, operands, pin_all(sizes, graph));
  } catch (const UserError& error) {
    fail("{}{}", error.what(), graph.origin ? fmt::format(" ({})", *graph.origin) : "");
  }
  trace.symbols().tie(
      find_ties(sizes, graph, [&](auto& ties) { return attempt(ties) != nullptr; }));
  follow_ties();
  return expand(graph, operation, operands, {});
}

std::vector<ir::Value> record_primitives(const ir::Graph& body,
                                         const std::vector<ir::Value>& operands) {
  ir::Rewriter images(body);
  auto operand = operands.begin();
  for (const auto& node : body.nodes()) {
    images.replace(*node, node->op == Op::input ? std::vector{*operand++}
                                                : record_again(*node, images[node->operands]));
  }
  return images[body.outputs];
}

}  // namespace

Attribution::Attribution(const std::string& op, const Location& location)
    : Attribution(Trace::active().graph().origin
                      ? nullptr
                      : next(op, "", fmt::format("{}:{}", location.file_name(), location.line()))) {
}

Attribution::Attribution(ir::OriginRef origin)
    : graph_(Trace::active().graph()), outer_(graph_.origin) {
  if (!outer_) graph_.origin = std::move(origin);
}

ir::OriginRef Attribution::next(const std::string& op, const std::string& scope,
                                std::string location) {
  TraceContext& context = Trace::active().context();
  std::vector<std::string> scopes = context.scopes;
  if (!scope.empty()) scopes.push_back(scope);
  return std::make_shared<const Origin>(Origin{op, fmt::format("{}_{}", op, ++context.calls[op]),
                                               join(scopes, "."), std::move(location)});
}

std::vector<ir::Value> record(const Operation& operation, const std::vector<ir::Value>& operands) {
  Trace& trace = Trace::active();
  ir::Graph& graph = trace.graph();
  Operation current = operation;
  const Expansion body = expand_fitting(trace, current, operands);
  if (auto results = decompose(trace, current, operands, types_of(body->outputs))) return *results;

  const RuleScope declined(trace.context(), current.name);
  const auto has_rule = [&](const auto& node) { return rule_for(trace.context(), key_of(*node)); };
  if (!current.is_bare && std::ranges::any_of(body->nodes(), has_rule)) {
    return record_primitives(*body, operands);
  }
  body->substitute(trace.symbols().ties());  // A rule that declined may have tied more.
  for (const auto& node : body->nodes()) {
    for (const Guard& condition : conditions_of(*node)) trace.symbols().require(condition);
  }
  const std::size_t first = graph.nodes().size();
  std::vector<ir::Value> results;
  if (current.is_bare) {
    results = inline_body(*body, graph, operands);
  } else {
    current.attributes["name"] = current.name;
    current.attributes["body"] = body;
    results = graph.add_node(Op::call, operands, current.attributes, {}).values();
  }
  for (auto i = first; i < graph.nodes().size(); ++i) trace.note_if_known(*graph.nodes()[i]);
  return results;
}

std::vector<ir::Value> record_again(const ir::Node& node, const std::vector<ir::Value>& operands,
                                    const Sym::Replacements& symbols) {
  Operation operation{key_of(node), node.attributes, nullptr, node.op != Op::call};
  // The results' sizes are passed as attributes, so that tied symbols are replaced in them too.
  const auto shape_key = [](std::size_t result) { return fmt::format("shape of {}", result); };
  for (std::size_t i = 0; operation.is_bare && i < node.results.size(); ++i) {
    operation.attributes[shape_key(i)] = node.results[i].shape;
  }
  if (!symbols.empty()) {
    operation.attributes = ir::substituted(operation.attributes, symbols, Trace::active().graph());
  }
  operation.formula = [&](const Operands& x) {
    if (node.op == Op::call) return inline_body(*x.node.get<ir::Body>("body"), x.graph, x.values);
    ir::Attributes attributes = x.node.attributes;
    std::vector<ir::Type> results = node.results;
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i].shape = x.node.get<Shape>(shape_key(i));
      attributes.erase(shape_key(i));
    }
    return x.graph.add_node(node.op, x.values, attributes, results).values();
  };
  return record(operation, operands);
}

}  // namespace tilestitch::detail
