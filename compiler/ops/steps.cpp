#include "compiler/ops/steps.h"

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {

Sym measure(Value count, const std::string& name, std::int64_t typical) {
  Graph& graph = count.graph();
  const Value scalar = cast(reshape(count, {}), DType::i64);
  graph.symbols[name] = typical;
  graph.measured.insert(name);
  graph.add_node(Op::measure, {scalar}, {{"binds", Shape{Sym::symbol(name)}}}, {});
  return Sym::symbol(name);
}

void check(Value condition, std::string message) {
  condition.graph().add_node(Op::check, {truth_of(condition)}, {{"message", std::move(message)}},
                             {});
}

Value guard_value(Graph& graph, const Guard& guard) {
  using enum Guard::Relation;
  const Op op = guard.relation == at_most ? Op::le : guard.relation == equal ? Op::eq : Op::ne;
  return elementwise(op, {size_value(graph, guard.difference), size_value(graph, 0)});
}

void update(Value input, Value value) {
  input.graph().add_node(Op::update, {input, value}, {}, {});
}

std::vector<Value> cond(Value condition, ir::Body chosen, ir::Body otherwise,
                        std::vector<Value> operands) {
  operands.insert(operands.begin(), truth_of(condition));
  const ir::Attributes bodies{{"then", std::move(chosen)}, {"else", std::move(otherwise)}};
  return condition.graph().add_node(Op::cond, std::move(operands), bodies, {}).values();
}

std::vector<Value> while_loop(ir::Body test, ir::Body body, std::vector<Value> operands) {
  if (operands.empty()) fail("while_loop: there is nothing to carry");
  Graph& graph = operands.front().graph();
  const ir::Attributes bodies{{"test", std::move(test)}, {"body", std::move(body)}};
  return graph.add_node(Op::while_loop, std::move(operands), bodies, {}).values();
}

Value truth_of(Value x) {
  if (element_count(x.shape()) != 1) {
    fail("the truth of {} is ambiguous: it must have exactly one element", x.type());
  }
  return cast(reshape(x, {}), DType::boolean);
}

}  // namespace tilestitch::ops
